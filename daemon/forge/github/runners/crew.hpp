// The runners of one scale set. Each has its GPUs before it has an identity, and an identity before
// it connects, so no job can arrive without room for it.
#pragma once

#include <list>
#include <memory>
#include <optional>

#include "daemon/forge/github/runners/demand.hpp"
#include "daemon/forge/github/runners/runner.hpp"
#include "daemon/loop/task_group.hpp"
#include "protocol/github/listener/set_session.hpp"

namespace gpu_runner {

class Crew {
 public:
  Crew(Station& station, ScaleSetAdmin& admin, const Pool& pool);

  // For a job that one of its runners took under an earlier daemon.
  void adopt(LeftJob left);
  // Follows the demand. Ends when the node is stopping and every runner has ended.
  Task<> run();

  // The set that runners join, or nothing while its demand is unknown.
  void serve_set(std::optional<std::int64_t> id);
  void observe(const SetNews& news);

  [[nodiscard]] const Pool& pool() const { return pool_; }
  [[nodiscard]] const SetStatistics& statistics() const { return demand_.statistics(); }
  // For the set's poll. The station is notified when it changes.
  [[nodiscard]] int capacity() const { return capacity_; }
  [[nodiscard]] bool empty() const { return members_.empty(); }
  [[nodiscard]] bool has_runner(const std::string& name) const;

 private:
  struct Member {
    std::string name;
    SteadyClock::time_point started;
    // Empty until it has its identity.
    std::optional<Runner> runner;
    SteadyClock::time_point next_recall;
    bool working = false;
    bool recalling = false;
    bool deleted = false;
  };
  using Members = std::list<Member>;

  void balance();
  [[nodiscard]] bool is_backed_up();
  void count_jobs_taken();
  [[nodiscard]] bool is_hiring(SteadyClock::time_point now) const;
  void hire(SteadyClock::time_point now);
  void recall_idle(SteadyClock::time_point now);
  Task<> employ(Members::iterator member, std::int64_t set, Reservation reservation);
  Task<GitHubResult<>> enlist(Member& member, std::int64_t set, Reservation reservation);
  Task<> work(Members::iterator member);
  Task<> dismiss(Members::iterator member);
  Task<> recall(Member& member);
  void note_failure(const GitHubError& error);
  void clear_trouble();

  Station& station_;
  ScaleSetAdmin& admin_;
  const Pool& pool_;
  std::string part_;
  Demand demand_;
  Setbacks setbacks_;
  Condition trouble_ = Condition::online;
  TaskGroup tasks_;
  Members members_;
  std::optional<std::int64_t> set_;
  std::unique_ptr<PlaceInLine> turn_;
  SteadyClock::time_point queued_at_;
  SteadyClock::time_point keep_turn_until_;
  SteadyClock::time_point no_surplus_at_;
  SteadyClock::time_point resume_at_;
  int capacity_ = 0;
  bool gets_others_jobs_ = false;
};

}  // namespace gpu_runner
