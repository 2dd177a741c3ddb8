#include "daemon/forge/github/station.hpp"

#include <exception>

#include "config/settings.hpp"
#include "daemon/loop/interrupt.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::chrono::seconds patience_at_shutdown{5};

Task<GitHubResult<>> attempt(Task<GitHubResult<>> step, Notifier& changed, StopCheck interrupted,
                             GitHubResult<> if_interrupted) {
  GitHubResult<> result = if_interrupted;
  bool was_interrupted = false;
  const StopCheck check = [&] {
    was_interrupted = interrupted();
    return was_interrupted;
  };
  try {
    co_await run_until(store_result(std::move(step), result), changed, check);
  } catch (const std::exception& error) {
    result = unusable("{}", error.what());
  }
  // A call that is cancelled fails as if its connection had broken.
  if (was_interrupted && !result && result.error().status == 0) co_return if_interrupted;
  co_return result;
}

}  // namespace

GitHubContext::GitHubContext(const Executor& its_executor, JobQueue& its_queue,
                             GitHubSettings its_settings, fs::path its_state_folder,
                             Registration its_registration, std::string its_owner, HttpClient http)
    : executor(its_executor),
      queue(its_queue),
      settings(std::move(its_settings)),
      state_folder(std::move(its_state_folder)),
      registration(std::move(its_registration)),
      owner(std::move(its_owner)),
      caller(std::move(http), settings.protocol_version),
      status(registration.url),
      created(executor, state_folder, registration),
      pool_choice(queue.pools(), registration.labels),
      changed(queue.subscribe()) {}

bool GitHubContext::is_shutting_down() const {
  return queue.stops_its_jobs() && !leaving;
}

Result<GitHubCaller> GitHubContext::caller_for(const StoredRunner& runner) const {
  if (runner.variables.empty()) return caller;
  Environment environment = current_environment();
  for (const auto& [name, value] : runner.variables) {
    if (to_lower(name).ends_with("_proxy")) environment[to_lower(name)] = value.string();
  }
  TRY_ASSIGN(HttpClient http, HttpClient::make(registration.ca_pem, std::move(environment)));
  return GitHubCaller(std::move(http), settings.protocol_version);
}

Task<GitHubResult<>> GitHubContext::interruptible(Task<GitHubResult<>> step,
                                                  StopCheck interrupted) {
  return attempt(std::move(step), changed, std::move(interrupted), {});
}

Task<GitHubResult<>> GitHubContext::bounded(Task<GitHubResult<>> step) {
  const auto overdue = [this, deadline = SteadyClock::time_point::max()]() mutable {
    const auto time = SteadyClock::now();
    if (queue.stopping()) deadline = std::min(deadline, time + patience_at_shutdown);
    return time > deadline;
  };
  const GitHubError late{.message = "GitHub did not answer before the shutdown",
                         .maybe_done = true};
  return attempt(std::move(step), changed, overdue, tl::unexpected(late));
}

Task<> GitHubContext::pause(Milliseconds duration, StopCheck cut_short) {
  const auto end = SteadyClock::now() + duration;
  while (!cut_short() && SteadyClock::now() < end) {
    co_await changed.wait_for(std::chrono::ceil<Milliseconds>(end - SteadyClock::now()));
  }
}

Task<> GitHubContext::before_leaving(Task<> task) {
  std::exception_ptr thrown;
  ++tasks_before_leaving;
  try {
    co_await std::move(task);
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  --tasks_before_leaving;
  changed.notify();
  if (thrown) std::rethrow_exception(thrown);
}

Task<> GitHubContext::leave() {
  changed.notify();
  while (tasks_before_leaving > 0) {
    co_await changed.wait();
  }
  co_await created.flush();
}

}  // namespace gpu_runner
