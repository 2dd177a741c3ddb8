// `serve` and `reload`.
#include <chrono>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include "agent/agent.hpp"
#include "agent/supervisor/engine/images.hpp"
#include "config/credentials.hpp"
#include "config/settings.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/service/daemon.hpp"
#include "daemon/app/service/reload.hpp"
#include "daemon/app/service/shutdown.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/network.hpp"
#include "daemon/node/node.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/value/json.hpp"
#include "support/error.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

using service::ReloadState;

Result<> keep_credential(std::string& file, const fs::path& folder) {
  if (file.empty() || !is_within(file, credentials_folder())) return {};
  const fs::path copy = folder / fs::path(file).filename();
  const auto content = read_file(file, mib);
  if (!content) {
    return bad_input("{}; give the service 'LoadCredential={}:FILE' and restart it",
                     content.error().message, copy.filename().string());
  }
  TRY(make_folders(folder, 0700));
  TRY(replace_file(copy, *content));
  file = copy.string();
  return {};
}

// systemd removes the credentials' folder whenever the daemon ends. So those that agents read later
// are copied to $RUNTIME_DIRECTORY, which is in memory too and lasts through a restart, and
// `settings` then names the copies.
Result<> keep_credentials_for_agents(Settings& settings) {
  // A list, if the unit has several.
  const std::string folders = environment_variable("RUNTIME_DIRECTORY");
  if (folders.empty()) return {};
  const fs::path folder = fs::path(folders.substr(0, folders.find(':'))) / "credentials";
  TRY(keep_credential(settings.cache.s3_credentials_file, folder));
  return keep_credential(settings.debug.relay_key, folder);
}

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
  TRY(keep_credentials_for_agents(settings));
  // Before any thread starts. open_node() says what is wrong with the settings.
  if (const auto spec = make_common_spec(settings, carried.state_folder)) {
    const auto shared =
        engine::check_sharing(entry_points(), spec->host, engine::Proof::remembered);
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
