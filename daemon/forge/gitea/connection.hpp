// What the fetch loop and the tasks of one registration share.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/queue/pool.hpp"
#include "daemon/queue/queue.hpp"
#include "protocol/gitea/client.hpp"
#include "support/time.hpp"

namespace gpu_runner {

// What to declare for a pool. Gitea hands out any job whose labels are all declared, so pools are
// declared one at a time: their union would admit jobs that fit none. Even so, the labels that
// bring `[self-hosted, cpu]` also bring `[self-hosted]`, which belongs to another pool.
class PoolLabels {
 public:
  using HasRoom = std::function<bool(const Pool&)>;

  // `pools`, smallest first, must outlive it. `extra_labels` are the registration's.
  PoolLabels(const std::vector<Pool>& pools, const std::vector<std::string>& extra_labels,
             HasRoom has_room);

  // These are for the pool at `position`, whether or not it has room.
  [[nodiscard]] Labels all(std::size_t position) const;
  // Without those that could bring a job for another pool which has no room.
  [[nodiscard]] Labels sure(std::size_t position) const;
  // The largest sets that bring no such job of a kind which may still be queued.
  [[nodiscard]] std::vector<Labels> likely(std::size_t position) const;
  // Whether those leave out a kind of job that this pool has had.
  [[nodiscard]] bool likely_misses_some(std::size_t position) const;

  // A job with these labels came, so more may be queued.
  void note_job(const Labels& labels, Timestamp time);
  void note_none_queued(const Labels& declared);
  // Kinds that have not come since then no longer count as queued.
  void doubt_jobs_before(Timestamp time);

  // A pool of the size that route() gives. Among those of one size `reserved` comes first, and
  // then one that has room.
  [[nodiscard]] Result<const Pool*> choose(const std::vector<std::string>& labels,
                                           const Pool* reserved) const;

 private:
  struct JobKind {
    Labels labels;
    Timestamp last_taken;
    bool may_be_queued = true;
  };

  [[nodiscard]] bool would_wait_elsewhere(const Labels& labels, std::size_t position) const;

  const std::vector<Pool>& pools_;
  // Copies of pools_, with the extra labels.
  std::vector<Pool> labelled_;
  HasRoom has_room_;
  // The most recent last.
  std::vector<JobKind> kinds_;
};

struct GiteaConnection {
  // As PoolLabels::choose(), unless the node would move the job.
  [[nodiscard]] Result<const Pool*> choose_pool(const Labels& labels, const Pool* reserved) const {
    return pool_labels.choose(labels, reserved).map([&](const Pool* pool) {
      return queue.pool_for(labels, pool);
    });
  }

  JobQueue& queue;
  Registration registration;
  HttpClient http;
  GiteaClient client;
  PoolLabels pool_labels;
  GiteaSettings settings;
  fs::path state_folder;
  // The setting actions.url.
  std::string actions_url;
  // Who fetches called workflows.
  uid_t fetching_user = 0;
  // Notified with the queue, and when a task has started or been reported.
  Notifier changed;
  // That of the last called job, but for jobs without GPUs after one with. Null if there was none.
  const Pool* pool_of_calls = nullptr;
  // That of the last task, by full_repository_name().
  std::string last_repository;
};

// For PendingJob. Only the runner that fetched a task may report it, so a name would not do.
[[nodiscard]] inline std::string pending_job_owner(const Registration& registration) {
  return registration.url + " " + registration.credentials["uuid"].string();
}

}  // namespace gpu_runner
