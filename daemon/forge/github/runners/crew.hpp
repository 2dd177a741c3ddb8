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

class ScaleSetRunners {
 public:
  ScaleSetRunners(GitHubContext& github, ScaleSetAdmin& admin, const Pool& pool);

  // For a job that one of its runners took under an earlier daemon.
  void adopt(LeftJob left);
  // Follows the demand. Ends when the node is stopping and every runner has ended.
  Task<> run();

  // The set that runners join, or nothing while its demand is unknown.
  void serve_set(std::optional<std::int64_t> id);
  void observe(const SetNews& news);

  [[nodiscard]] const Pool& pool() const { return pool_; }
  [[nodiscard]] const SetStatistics& statistics() const { return demand_.statistics(); }
  // For the set's poll. The context is notified when it changes.
  [[nodiscard]] int capacity() const { return capacity_; }
  [[nodiscard]] bool empty() const { return members_.empty(); }
  [[nodiscard]] bool has_runner(const std::string& name) const;

 private:
  struct Member {
    std::string name;
    SteadyClock::time_point started;
    // Empty until it has its identity.
    std::optional<Runner> runner;
    SteadyClock::time_point next_take_back;
    bool working = false;
    bool taking_back = false;
    bool deleted = false;
  };
  using Members = std::list<Member>;

  void balance();
  [[nodiscard]] bool is_backed_up();
  void count_jobs_taken();
  [[nodiscard]] bool may_start_runners(SteadyClock::time_point now) const;
  void start_runners(SteadyClock::time_point now);
  void take_back_idle(SteadyClock::time_point now);
  Task<> register_and_run(Members::iterator member, std::int64_t set, Reservation reservation);
  Task<GitHubResult<>> register_runner(Member& member, std::int64_t set, Reservation reservation);
  Task<> work(Members::iterator member);
  Task<> remove_member(Members::iterator member);
  Task<> take_back(Member& member);
  void note_failure(const GitHubError& error);
  void clear_trouble();

  GitHubContext& github_;
  ScaleSetAdmin& admin_;
  const Pool& pool_;
  std::string part_;
  Demand demand_;
  FailureStreak failures_;
  ConnectionState trouble_ = ConnectionState::online;
  TaskGroup tasks_;
  Members members_;
  std::optional<std::int64_t> set_;
  std::unique_ptr<PlaceInLine> place_;
  SteadyClock::time_point queued_at_;
  SteadyClock::time_point keep_place_until_;
  SteadyClock::time_point no_surplus_at_;
  SteadyClock::time_point resume_at_;
  int capacity_ = 0;
  bool gets_others_jobs_ = false;
};

}  // namespace gpu_runner
