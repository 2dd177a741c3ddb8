// The stages by which the daemon ends its jobs: let them finish, stop them, kill them.
#pragma once

#include <chrono>

#include "daemon/loop/task_group.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::service {

class Shutdown {
 public:
  enum class Stage { none, draining, stopping, killing };

  Shutdown(const Executor& executor, Node& node) : node_(node), timer_(executor) {}

  [[nodiscard]] Stage stage() const { return stage_; }
  // Until a drain turns into a stop.
  [[nodiscard]] std::chrono::milliseconds time_left() const;

  // Goes on to the next stage, and at least to `least`.
  void advance(Stage least);
  // Await it before this is destroyed.
  Task<> finish();

 private:
  void drain();
  Task<> stop_at_deadline();

  Node& node_;
  TaskGroup timer_;
  Stage stage_ = Stage::none;
  std::chrono::steady_clock::time_point deadline_;
  bool finished_ = false;
  Notifier changed_;
};

}  // namespace gpu_runner::service
