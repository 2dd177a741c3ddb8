// The daemon: a node, its sources and its sockets, from their start to the end of the process.
#pragma once

#include <string>

#include "daemon/cli/commands.hpp"
#include "daemon/service/shutdown.hpp"
#include "daemon/service/source_group.hpp"
#include "daemon/web/server.hpp"

namespace gpu_runner::service {

class Daemon {
 public:
  Daemon(const Executor& executor, Node& node, const ServeOptions& options);

  // Once this has succeeded, await run().
  [[nodiscard]] Result<> start();
  // Ends when the daemon has shut down. If it leaves its jobs to the next one, the process ends.
  Task<Result<>> run();

 private:
  [[nodiscard]] Result<SourceGroup::List> open_forges() const;
  void on_signal(int signal);
  Task<> leave();

  Executor executor_;
  Node& node_;
  const ServeOptions& options_;
  SourceGroup sources_;
  web::Server web_;
  Shutdown shutdown_;
  TaskGroup departure_;
  bool leaving_ = false;
};

}  // namespace gpu_runner::service
