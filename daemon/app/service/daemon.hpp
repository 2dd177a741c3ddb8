// The daemon: a node, its sources and its sockets, from their start to the end of the process.
#pragma once

#include <set>

#include "daemon/app/commands.hpp"
#include "daemon/app/service/heartbeat.hpp"
#include "daemon/app/service/reload.hpp"
#include "daemon/app/service/shutdown.hpp"
#include "daemon/app/service/source_group.hpp"
#include "daemon/app/web/server.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::service {

class Daemon {
 public:
  Daemon(const Executor& executor, Node& node, const ServeOptions& options, ReloadState& carried);

  // Once this has succeeded, await run().
  [[nodiscard]] Result<> start();
  // Ends when the daemon has shut down. If it leaves its jobs to the next one, the process ends.
  Task<Result<>> run();

 private:
  [[nodiscard]] Result<SourceGroup::List> open_forges() const;
  void on_signal(int signal);
  Task<> leave();
  void conclude_reload();
  [[nodiscard]] Result<SettingsText> prepare_reload() const;
  void reload(Fd client);
  Task<> execute_anew();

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

}  // namespace gpu_runner::service
