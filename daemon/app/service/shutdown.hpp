// The signals that direct the daemon, and the stages by which it ends its jobs.
#pragma once

#include <chrono>
#include <functional>

#include "daemon/loop/async.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::service {

// Keeps them pending, also across an exec, until a Signals exists. Not SIGINT, with which a person
// ends a start that takes too long.
void hold_signals();

// Calls `handler` on the loop for each of them while it lives.
class Signals {
 public:
  Signals(const Executor& executor, std::function<void(int)> handler);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

 private:
  StopSignals signals_;
};

// The stages by which the daemon ends its jobs: let them finish, stop them, kill them.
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
