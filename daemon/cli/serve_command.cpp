#include <cstdlib>
#include <utility>

#include "daemon/cli/commands.hpp"
#include "daemon/cli/report_error.hpp"
#include "daemon/loop/interrupt.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/service/daemon.hpp"
#include "daemon/service/signals.hpp"
#include "daemon/store/state_folder.hpp"

namespace gpu_runner {
namespace {

Result<Fd> lock_as_daemon(const fs::path& state_folder) {
  TRY(open_state_folder(state_folder));
  TRY_ASSIGN(auto lock, try_lock_as_daemon(state_folder));
  if (lock) return std::move(*lock);
  return fail(
      "another daemon is already running on the state folder {}; stop it, or give this one its "
      "own with --state-dir",
      state_folder.string());
}

Task<Result<>> serve(const Invocation& invocation, const ServeOptions& options) {
  const Executor executor = co_await boost::asio::this_coro::executor;
  CO_TRY_ASSIGN(const auto node, open_node(executor, invocation.settings, invocation.state_folder,
                                           invocation.machine));
  node->adopt_jobs();
  service::Daemon daemon(executor, *node, options);
  // No destructor runs, so that the adopted jobs are left as they are.
  if (const auto started = daemon.start(); !started) std::_Exit(report_error(started.error()));
  co_return co_await daemon.run();
}

}  // namespace

Result<int> serve_command(const Invocation& invocation, const ServeOptions& options) {
  service::hold_signals();
  TRY_ASSIGN(const Fd lock, lock_as_daemon(invocation.state_folder));
  start_service_log();
  TRY(run_to_result(serve(invocation, options)));
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
