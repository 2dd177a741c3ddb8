// Keeps systemd informed: the watchdog, the status line, and the time that a drain needs.
#pragma once

#include <string>

#include "daemon/app/service/shutdown.hpp"
#include "daemon/app/service/source_group.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::service {

// It beats on the event loop, so a loop that hangs is what the watchdog finds. Outside systemd it
// does nothing.
class Heartbeat {
 public:
  Heartbeat(const Executor& executor, Node& node, const SourceGroup& sources,
            const Shutdown& shutdown)
      : node_(node), sources_(sources), shutdown_(shutdown), beating_(executor) {}

  void announce_ready();
  void announce_reloading();
  void announce_stopping();
  // Await it before this is destroyed.
  Task<> finish();

 private:
  Task<> keep_beating();
  void beat();
  void ask_for_time() const;

  Node& node_;
  const SourceGroup& sources_;
  const Shutdown& shutdown_;
  TaskGroup beating_;
  std::string status_;
  bool reloading_ = false;
  bool finished_ = false;
  Notifier finishing_;
};

}  // namespace gpu_runner::service
