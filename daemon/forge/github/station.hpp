// What the runners and scale sets of one registration share while the daemon serves it.
#pragma once

#include <chrono>

#include "config/settings.hpp"
#include "daemon/forge/github/account.hpp"
#include "daemon/forge/github/health.hpp"
#include "daemon/forge/github/ledger.hpp"
#include "daemon/forge/github/pool_choice.hpp"
#include "daemon/queue/queue.hpp"

namespace gpu_runner {

using SteadyClock = std::chrono::steady_clock;

struct GitHubContext {
  GitHubContext(const Executor& its_executor, JobQueue& its_queue, GitHubSettings its_settings,
                fs::path its_state_folder, Registration its_registration, std::string its_owner,
                HttpClient http);

  // The official runner obeys the proxy variables in its .env.
  [[nodiscard]] Result<GitHubCaller> caller_for(const StoredRunner& runner) const;
  // The node stops its jobs, and no daemon may follow to report what this one has not.
  [[nodiscard]] bool is_shutting_down() const;

  // Runs a step until `interrupted` says so, which counts as success. An exception is an error.
  Task<GitHubResult<>> interruptible(Task<GitHubResult<>> step, StopCheck interrupted);
  // Runs a step to its end, but for only a few seconds once the node is stopping.
  Task<GitHubResult<>> bounded(Task<GitHubResult<>> step);
  // `cut_short` is asked whenever `changed` is notified.
  Task<> pause(Milliseconds duration, StopCheck cut_short);
  // Runs a task that a daemon which leaves its jobs to the next one waits for.
  Task<> before_leaving(Task<> task);
  // For Source::leave(), once `leaving` is set.
  Task<> leave();

  Executor executor;
  JobQueue& queue;
  const GitHubSettings settings;
  const fs::path state_folder;
  Registration registration;
  // Of its pending jobs.
  std::string owner;
  GitHubCaller caller;
  ConnectionStatus status;
  CreatedObjects created;
  PoolChoice pool_choice;
  // Notified with the queue, and whenever a part has changed what another may wait for.
  Notifier changed;
  bool leaving = false;
  // How many tasks before_leaving() runs.
  int tasks_before_leaving = 0;
};

}  // namespace gpu_runner
