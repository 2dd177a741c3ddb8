#include <chrono>
#include <cstdlib>
#include <memory>
#include <utility>

#include "agent/engine/images/proof.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/service/credentials.hpp"
#include "daemon/app/service/daemon.hpp"
#include "daemon/app/service/reload.hpp"
#include "daemon/app/service/signals.hpp"
#include "daemon/loop/interrupt.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/network.hpp"
#include "daemon/node/node.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

using service::ReloadState;

Result<Fd> lock_as_daemon(const fs::path& state_folder) {
  TRY(open_state_folder(state_folder));
  TRY_ASSIGN(auto lock, try_lock_as_daemon(state_folder));
  if (lock) return std::move(*lock);
  return fail(
      "another daemon is already running on the state folder {}; stop it, or give this one its "
      "own with --state-dir",
      state_folder.string());
}

Result<std::unique_ptr<Node>> open_served_node(const Executor& executor,
                                               const ReloadState& carried) {
  TRY_ASSIGN(Settings settings, interpret_settings(carried.settings));
  TRY_ASSIGN(NodeNetwork network, read_network(settings.network));
  set_node_network(std::move(network));
  TRY(service::keep_credentials_for_agents(settings));
  // Before any thread starts. open_node() says what is wrong with the settings.
  if (const auto spec = make_common_spec(settings, carried.state_folder)) {
    const auto shared = engine::check_sharing(*spec, engine::Proof::remembered);
    if (!shared) log_warning("{}", shared.error().message);
  }
  return open_node(executor, std::move(settings), carried.state_folder, carried.machine);
}

Task<Result<>> serve(ReloadState& carried, const ServeOptions& options) {
  const Executor executor = co_await boost::asio::this_coro::executor;
  service::reap_inherited_children(executor);
  const auto node = open_served_node(executor, carried);
  if (!node) service::give_up(carried, node.error());
  (*node)->adopt_jobs();
  service::Daemon daemon(executor, **node, options, carried);
  if (const auto started = daemon.start(); !started) service::give_up(carried, started.error());
  co_return co_await daemon.run();
}

Result<int> serve_to_end(ReloadState& carried, const ServeOptions& options) {
  start_service_log();
  TRY(run_to_result(serve(carried, options)));
  return EXIT_SUCCESS;
}

}  // namespace

Result<int> serve_command(const Invocation& invocation, const ServeOptions& options) {
  service::hold_signals();
  ReloadState carried{.state_folder = invocation.state_folder,
                      .machine = invocation.machine,
                      .ca_file = options.ca_file,
                      .settings = invocation.settings_text};
  TRY_ASSIGN(carried.lock, lock_as_daemon(invocation.state_folder));
  return serve_to_end(carried, options);
}

Result<int> serve_as_successor() {
  TRY_ASSIGN(ReloadState carried, service::take_reload_state());
  return serve_to_end(carried, {.ca_file = carried.ca_file});
}

Result<int> reload_command(const Invocation& invocation) {
  // The daemon looks for its GPUs again, twice if it has to go back.
  constexpr std::chrono::minutes patience(4);
  TRY_ASSIGN(const Value reply,
             ask_daemon(invocation.state_folder, Object{{"command", "reload"}}, patience));
  if (invocation.json) fmt::print("{}\n", to_json(reply));
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
