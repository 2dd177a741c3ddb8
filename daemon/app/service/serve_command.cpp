// `serve` and `reload`.
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "agent/agent.hpp"
#include "agent/supervisor/engine/images.hpp"
#include "config/credentials.hpp"
#include "config/settings.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/control/control.hpp"
#include "daemon/app/service/heartbeat.hpp"
#include "daemon/app/service/reload.hpp"
#include "daemon/app/service/shutdown.hpp"
#include "daemon/app/service/source_group.hpp"
#include "daemon/app/web/server.hpp"
#include "daemon/forge/gitea/source.hpp"
#include "daemon/forge/github/runners/source.hpp"
#include "daemon/gpu/health/poller.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/isolation.hpp"
#include "daemon/node/network.hpp"
#include "daemon/node/node.hpp"
#include "daemon/slurm/login_node.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/http/tls.hpp"
#include "protocol/value/json.hpp"
#include "support/error.hpp"
#include "support/process.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

using namespace service;

void introduce(const Node& node) {
  const auto pools = texts_of(node.pools(), &Pool::name);
  if (node.settings().slurm.enabled) {
    return log_info("gpu-runner {} serves the pools {} through Slurm", version(),
                    join(pools, ", "));
  }
  for (const auto& gap : find_isolation_gaps(node.settings())) {
    log_warning("not enforced: {}", gap);
  }
  log_info("gpu-runner {} serves {} in the pools {}", version(),
           counted(node.machine().gpus.size(), node.machine().simulated ? "simulated GPU" : "GPU"),
           join(pools, ", "));
}

// One for each registration in the node's state folder. `ca_pem` is trusted by all of them.
Result<SourceGroup::List> open_sources(const Executor& executor, Node& node,
                                       const std::string& ca_pem) {
  TRY_ASSIGN(auto registrations, load_registrations(node.state_folder()));
  SourceGroup::List sources;
  for (Registration& registration : registrations) {
    if (registration.forge != "gitea" && registration.forge != "github") {
      return fail(
          "the registration with {} is for the forge '{}', which this gpu-runner cannot serve; "
          "use a newer gpu-runner, or unregister it",
          registration.url, registration.forge);
    }
    if (node.settings().slurm.enabled) TRY(check_sees_queue(registration));
    registration.ca_pem += ca_pem;
    const auto open = registration.forge == "gitea" ? open_gitea_source : open_github_source;
    TRY_ASSIGN(auto source,
               open(executor, node, node.settings(), node.state_folder(), std::move(registration)));
    sources.push_back(std::move(source));
  }
  return sources;
}

// The daemon: a node, its sources and its sockets, from their start to the end of the process.
class Daemon {
 public:
  Daemon(const Executor& executor, Node& node, const ServeOptions& options, ReloadState& carried)
      : executor_(executor),
        node_(node),
        options_(options),
        carried_(carried),
        sources_(executor, node),
        web_(executor, node, sources_.list()),
        shutdown_(executor, node),
        heartbeat_(executor, node, sources_, shutdown_),
        departure_(executor) {}

  // Once this has succeeded, await run().
  [[nodiscard]] Result<> start() {
    TRY_ASSIGN(auto sources, open_forges());
    if (!carried_.listener) {
      TRY_ASSIGN(carried_.listener, listen_for_control(node_.state_folder()));
    }
    TRY(web_.start());
    introduce(node_);
    node_.poller().poll_idle_cards();
    if (sources.empty()) {
      log_warning("this node is registered with no forge; run 'gpu-runner register', then reload");
    }
    sources_.start(std::move(sources));
    spawn(executor_, "the control socket",
          serve_control(executor_, carried_.listener.get(), node_, sources_.list(),
                        std::bind_front(&Daemon::reload, this)));
    heartbeat_.announce_ready();
    conclude_reload();
    return {};
  }

  // Ends when the daemon has shut down. If it leaves its jobs to the next one, the process ends.
  Task<Result<>> run() {
    const Signals signals(executor_, std::bind_front(&Daemon::on_signal, this));
    while (!node_.stopping()) {
      co_await node_.changed().wait();
    }
    co_await sources_.join();
    co_await departure_.join();
    co_await node_.finish();
    co_await web_.finish();
    co_await shutdown_.finish();
    co_await heartbeat_.finish();
    co_await departure_.join();
    if (options_.jit_config.empty()) co_return Result<>();
    const SourceStatus only = sources_.list().front()->status();
    co_return only.state == "refused" ? Result<>(fail("{}", only.detail)) : Result<>();
  }

 private:
  [[nodiscard]] Result<SourceGroup::List> open_forges() const {
    TRY_ASSIGN(const std::string ca_pem, read_ca_file(options_.ca_file));
    if (options_.jit_config.empty()) return open_sources(executor_, node_, ca_pem);
    SourceGroup::List only(1);
    TRY_ASSIGN(only.front(), open_jit_source(executor_, node_, node_.settings(),
                                             node_.state_folder(), options_.jit_config,
                                             options_.pool, ca_pem, [this] { node_.wind_down(); }));
    return only;
  }

  void on_signal(int signal) {
    if (leaving_) {
      late_signals_.insert(signal == SIGINT ? SIGTERM : signal);
    } else if (signal == SIGHUP) {
      reload(Fd());
    } else if (signal == SIGUSR2) {
      leaving_ = true;
      departure_.start("leaving", leave());
    } else {
      shutdown_.advance(signal == SIGTERM ? Shutdown::Stage::draining : Shutdown::Stage::stopping);
      heartbeat_.announce_stopping();
    }
  }

  // No destructor runs: to the jobs, this is the same as a crash.
  Task<> leave() {
    log_info("leaving {} to the next daemon", counted(node_.jobs().size(), "job"));
    node_.wind_down();
    co_await sources_.leave();
    std::_Exit(EXIT_SUCCESS);
  }

  void conclude_reload() {
    const Fd client = std::move(carried_.client);
    if (carried_.fallback) confirm_reload(client);
    if (!carried_.refusal.empty()) refuse_reload(client, {carried_.refusal, ErrorKind::bad_input});
    carried_.fallback.reset();
    carried_.refusal.clear();
  }

  [[nodiscard]] Result<SettingsText> prepare_reload() const {
    if (!options_.jit_config.empty()) return fail("a just-in-time runner serves one job as it is");
    if (node_.stopping() || leaving_) return fail("the daemon is stopping or already reloading");
    return read_next_settings(carried_, node_.settings());
  }

  void reload(Fd client) {
    auto next = prepare_reload();
    if (!next) return refuse_reload(client, next.error());
    leaving_ = true;
    carried_.client = std::move(client);
    carried_.fallback = std::exchange(carried_.settings, std::move(*next));
    heartbeat_.announce_reloading();
    departure_.start("reloading", execute_anew());
  }

  Task<> execute_anew() {
    log_info("reloading, with {} going on", counted(node_.jobs().size(), "job"));
    node_.wind_down();
    co_await sources_.leave();
    hold_signals();
    // The loop takes in those that were caught just before.
    co_await sleep_for(std::chrono::milliseconds(1));
    for (const int signal : late_signals_) {
      std::raise(signal);
    }
    log_error("{}", execute_successor(carried_).value().message);
    std::_Exit(EXIT_FAILURE);
  }

  Executor executor_;
  Node& node_;
  const ServeOptions& options_;
  ReloadState& carried_;
  SourceGroup sources_;
  web::Server web_;
  Shutdown shutdown_;
  Heartbeat heartbeat_;
  TaskGroup departure_;
  bool leaving_ = false;
  // Those that came during a reload, for the successor.
  std::set<int> late_signals_;
};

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
  if (settings.slurm.enabled) {
    return slurm::open_login_node(executor, std::move(settings), carried.settings,
                                  carried.state_folder, carried.machine);
  }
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
  reap_inherited_children(executor);
  const auto node = open_served_node(executor, carried);
  if (!node) give_up(carried, node.error());
  (*node)->adopt_jobs();
  (*node)->keep_images_fresh();
  Daemon daemon(executor, **node, options, carried);
  if (const auto started = daemon.start(); !started) give_up(carried, started.error());
  co_return co_await daemon.run();
}

Result<int> serve_to_end(ReloadState& carried, const ServeOptions& options) {
  start_service_log();
  TRY(run_to_result(serve(carried, options)));
  return EXIT_SUCCESS;
}

}  // namespace

Result<int> serve_command(const Invocation& invocation, const ServeOptions& options) {
  if (invocation.settings.slurm.enabled && !options.jit_config.empty()) {
    return bad_input("--jitconfig runs its job on this machine, so slurm.enabled must be false");
  }
  hold_signals();
  ReloadState carried{.state_folder = invocation.state_folder,
                      .machine = invocation.machine,
                      .ca_file = options.ca_file,
                      .settings = invocation.settings_text};
  TRY_ASSIGN(carried.lock, lock_as_daemon(invocation.state_folder));
  return serve_to_end(carried, options);
}

Result<int> serve_as_successor() {
  TRY_ASSIGN(ReloadState carried, take_reload_state());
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
