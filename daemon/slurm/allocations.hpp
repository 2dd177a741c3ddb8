// The daemon's allocations: it submits as many as work waits for, follows them, and cancels those
// that it has no use for.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/loop/async.hpp"
#include "daemon/slurm/client.hpp"
#include "protocol/http/backoff.hpp"

namespace gpu_runner::slurm {

using Clock = std::chrono::steady_clock;

struct Allocation {
  // It is on its way to being idle for the first time, as far as this daemon knows.
  [[nodiscard]] bool is_pending() const;
  // It could take a job now, unless it is reserved.
  [[nodiscard]] bool is_idle() const;
  // It has only just started, so that another would have no more time left.
  [[nodiscard]] bool is_new() const;
  [[nodiscard]] Milliseconds time_left() const;
  // Why it has ended, for the log of its job.
  [[nodiscard]] std::string describe_end() const;

  Mailbox mailbox;
  std::string pool;
  Timestamp submitted;
  // The state is empty until squeue has shown it, and once it no longer does.
  Listed listed;
  Clock::time_point deadline = Clock::time_point::max();
  std::optional<Clock::time_point> running_since;
  Orders orders;
  std::optional<Report> report;
  std::weak_ptr<Room> reservation;
  // It gets no further job, and is cancelled once it has none.
  bool is_given_up = false;
  bool is_cancelled = false;
  bool is_over = false;
  // Its report has been read since it is over.
  bool is_settled = false;
  std::string last_output;
};

class Allocations {
 public:
  // How many jobs wait for an allocation of this pool.
  using Demand = std::function<int(const std::string& pool)>;

  // Finds those of an earlier daemon. `setup` lacks only the pool and the time.
  Allocations(const Settings& settings, const fs::path& state_folder, Setup setup, Demand demand);

  [[nodiscard]] const std::vector<std::shared_ptr<Allocation>>& all() const { return all_; }
  // One that is idle and not reserved, or null.
  [[nodiscard]] std::shared_ptr<Allocation> find_free(const std::string& pool) const;
  [[nodiscard]] bool has_trouble(const std::string& pool) const;
  // `slurm` of `status --json`.
  [[nodiscard]] Value describe() const;

  // All that have no job and are not reserved for one, in the pools for which no job waits.
  void give_up_unused();
  // Reads their reports, and forgets those that are over and have no job.
  Task<> read_mail();
  // Talks to the controller until finish(), and then cancels all.
  Task<> run();
  void finish();

 private:
  struct PoolState {
    Backoff backoff;
    std::string trouble;
    // The trouble is sbatch's, and so ends when that works.
    bool was_refused = false;
    Clock::time_point next_try;
    Clock::time_point last_without_surplus = Clock::now();
  };

  void take(Allocation& allocation, std::optional<Report> report);
  void note_end(const Allocation& allocation);
  void note_trouble(const std::string& pool, std::string text);
  void note_controller(const Result<>& answer);
  void give_up_unwanted(const PoolSettings& pool);
  [[nodiscard]] int count_pending(const std::string& pool) const;
  [[nodiscard]] std::vector<std::string> troubles() const;
  Task<> poll();
  Task<> cancel_given_up();
  Task<> submit_wanted(const PoolSettings& pool);

  const Settings& settings_;
  fs::path folder_;
  Setup setup_;
  fs::path program_;
  Demand demand_;
  std::vector<std::shared_ptr<Allocation>> all_;
  std::map<std::string, PoolState> pools_;
  // The ids of those whose mailbox is gone, such as one for which sbatch's answer was lost.
  std::vector<std::string> strays_;
  std::string controller_trouble_;
  Backoff controller_backoff_;
  Clock::time_point next_poll_;
  // Whether the controller may have one that is not in `all_`.
  bool may_have_strays_ = true;
  bool finishing_ = false;
  Notifier wake_;
};

}  // namespace gpu_runner::slurm
