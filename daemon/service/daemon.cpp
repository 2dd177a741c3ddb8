#include "daemon/service/daemon.hpp"

#include <systemd/sd-daemon.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <utility>

#include "daemon/control/service.hpp"
#include "daemon/control/socket.hpp"
#include "daemon/health/watch.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/isolation.hpp"
#include "daemon/service/signals.hpp"
#include "daemon/sources/github/source.hpp"
#include "protocol/http/tls.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner::service {
namespace {

void introduce(const Node& node) {
  for (const auto& gap : find_isolation_gaps(node.settings())) {
    log_warning("not enforced: {}", gap);
  }
  std::vector<std::string> pools;
  for (const auto& pool : node.pools()) {
    pools.push_back(pool.name);
  }
  log_info("gpu-runner {} serves {} {}GPUs in the pools {}", version(), node.machine().gpus.size(),
           node.machine().simulated ? "simulated " : "", join(pools, ", "));
}

}  // namespace

Daemon::Daemon(const Executor& executor, Node& node, const ServeOptions& options)
    : executor_(executor),
      node_(node),
      options_(options),
      sources_(executor, node),
      web_(executor, node, sources_.list()),
      shutdown_(executor, node),
      departure_(executor) {}

Result<> Daemon::start() {
  TRY_ASSIGN(auto sources, open_forges());
  TRY_ASSIGN(Fd listener, listen_for_control(node_.state_folder()));
  TRY(web_.start());
  introduce(node_);
  node_.health().stand_guard();
  if (sources.empty()) {
    log_warning("this node is registered with no forge; run 'gpu-runner register', then restart");
  }
  sources_.start(std::move(sources));
  spawn(executor_, "the control socket",
        serve_control(executor_, std::move(listener), node_, sources_.list()));
  ::sd_notify(0, "READY=1");
  return {};
}

Task<Result<>> Daemon::run() {
  const Signals signals(executor_, std::bind_front(&Daemon::on_signal, this));
  while (!node_.stopping()) {
    co_await node_.changed().wait();
  }
  co_await sources_.join();
  co_await departure_.join();
  co_await node_.finish();
  co_await web_.finish();
  co_await shutdown_.finish();
  co_await departure_.join();
  if (options_.jit_config.empty()) co_return Result<>();
  const SourceStatus only = sources_.list().front()->status();
  co_return only.state == "refused" ? Result<>(fail("{}", only.detail)) : Result<>();
}

Result<SourceGroup::List> Daemon::open_forges() const {
  std::string ca_pem;
  if (!options_.ca_file.empty()) {
    TRY_ASSIGN(ca_pem, read_ca_file(options_.ca_file));
  }
  if (options_.jit_config.empty()) return open_sources(executor_, node_, ca_pem);
  SourceGroup::List only(1);
  TRY_ASSIGN(only.front(),
             open_jit_source(executor_, node_, options_.jit_config, options_.pool, ca_pem));
  return only;
}

void Daemon::on_signal(int signal) {
  if (leaving_) return;
  if (signal == SIGHUP) {
    log_warning("settings are read at the start only; restart the daemon to apply them");
  } else if (signal == SIGUSR2) {
    leaving_ = true;
    departure_.start("leaving", leave());
  } else {
    ::sd_notify(0, "STOPPING=1");
    shutdown_.advance(signal == SIGTERM ? Shutdown::Stage::draining : Shutdown::Stage::stopping);
  }
}

// No destructor runs: to the jobs, this is the same as a crash.
Task<> Daemon::leave() {
  log_info("leaving {} jobs to the next daemon", node_.jobs().size());
  node_.wind_down();
  co_await sources_.leave();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace gpu_runner::service
