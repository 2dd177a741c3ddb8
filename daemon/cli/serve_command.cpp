#include <systemd/sd-daemon.h>

#include <csignal>

#include "daemon/cli/commands.hpp"
#include "daemon/control/service.hpp"
#include "daemon/control/socket.hpp"
#include "daemon/health/watch.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/isolation.hpp"
#include "daemon/sources/github/source.hpp"
#include "daemon/store/state_folder.hpp"
#include "daemon/web/server.hpp"
#include "protocol/http/tls.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

Result<Fd> lock_as_daemon(const fs::path& state_folder) {
  TRY(open_state_folder(state_folder));
  TRY_ASSIGN(auto lock, try_lock_file(state_folder / "daemon.lock"));
  if (lock) return std::move(*lock);
  return fail(
      "another daemon is already running on the state folder {}; stop it, or give this one its "
      "own with --state-dir",
      state_folder.string());
}

void introduce(const Node& node) {
  std::vector<std::string> pools;
  for (const auto& pool : node.pools()) {
    pools.push_back(pool.name);
  }
  log_info("gpu-runner {} serves {} {}GPUs in the pools {}", version(), node.machine().gpus.size(),
           node.machine().simulated ? "simulated " : "", join(pools, ", "));
}

class Daemon {
 public:
  Daemon(const Invocation& invocation, const ServeOptions& options, std::string ca_pem)
      : invocation_(invocation), options_(options), ca_pem_(std::move(ca_pem)) {}

  Task<> run(Executor executor) {
    auto node =
        open_node(executor, invocation_.settings, invocation_.state_folder, invocation_.machine);
    if (!node) {
      result_ = Failure(node.error());
      co_return;
    }
    for (const auto& gap : find_isolation_gaps(invocation_.settings)) {
      log_warning("not enforced: {}", gap);
    }
    // These hold sockets of the event loop, and so must go before it does.
    std::vector<std::unique_ptr<Source>> sources;
    const StopSignals signals(executor, std::bind_front(&Daemon::on_signal, node->get()));
    web::Server web(executor, **node, sources);
    result_ = web.start();
    if (result_) result_ = start(executor, **node, sources);
    while (result_ && !(*node)->stopping()) {
      co_await (*node)->changed().wait();
    }
    while (running_sources_ > 0) {
      co_await source_ended_.wait();
    }
    co_await (*node)->finish();
    co_await web.finish();
    if (result_ && !options_.jit_config.empty()) {
      const SourceStatus only = sources.front()->status();
      if (only.state == "refused") result_ = fail("{}", only.detail);
    }
  }

  [[nodiscard]] const Result<>& result() const { return result_; }

 private:
  Result<> start(const Executor& executor, Node& node,
                 std::vector<std::unique_ptr<Source>>& sources) {
    if (options_.jit_config.empty()) {
      TRY_ASSIGN(sources, open_sources(executor, node, ca_pem_));
    } else {
      TRY_ASSIGN(auto source,
                 open_jit_source(executor, node, options_.jit_config, options_.pool, ca_pem_));
      sources.push_back(std::move(source));
    }
    TRY_ASSIGN(Fd listener, listen_for_control(node.state_folder()));
    introduce(node);
    node.health().stand_guard();
    if (sources.empty()) {
      log_warning("this node is registered with no forge; run 'gpu-runner register', then restart");
    }
    spawn(executor, "the control socket",
          serve_control(executor, std::move(listener), node, sources));
    for (const auto& source : sources) {
      ++running_sources_;
      spawn(executor, source->status().url, keep_running(*source, node));
    }
    ::sd_notify(0, "READY=1");
    return {};
  }

  // No reply from one forge may take the node away from it for good.
  Task<> keep_running(Source& source, const Node& node) {
    for (bool ended = false; !ended;) {
      try {
        co_await source.run();
        ended = true;
      } catch (const std::exception& error) {
        log_error("{}: {}", source.status().url, error.what());
        ended = node.stopping();
      }
      if (!ended) co_await sleep_for(std::chrono::seconds(5));
    }
    --running_sources_;
    source_ended_.notify();
  }

  static void on_signal(Node* node, int signal) {
    if (signal == SIGHUP) {
      log_warning("settings are read at the start only; restart the daemon to apply them");
      return;
    }
    ::sd_notify(0, "STOPPING=1");
    log_info("{} {} jobs", node->stopping() ? "killing" : "shutting down; stopping",
             node->jobs().size());
    node->stop(node->stopping() ? StopReason::killed : StopReason::shutdown);
  }

  const Invocation& invocation_;
  const ServeOptions& options_;
  std::string ca_pem_;
  Result<> result_;
  int running_sources_ = 0;
  Notifier source_ended_;
};

}  // namespace

Result<int> serve_command(const Invocation& invocation, const ServeOptions& options) {
  std::string ca_pem;
  if (!options.ca_file.empty()) {
    TRY_ASSIGN(ca_pem, read_ca_file(options.ca_file));
  }
  TRY_ASSIGN(const Fd lock, lock_as_daemon(invocation.state_folder));
  start_service_log();
  Daemon daemon(invocation, options, std::move(ca_pem));
  run_loop(std::bind_front(&Daemon::run, &daemon));
  TRY(daemon.result());
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
