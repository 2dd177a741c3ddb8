// The daemon's sources, run side by side.
#pragma once

#include <memory>
#include <vector>

#include "daemon/forge/source.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::service {

class SourceGroup {
 public:
  using List = std::vector<std::unique_ptr<Source>>;

  SourceGroup(const Executor& executor, const Node& node)
      : node_(node), running_(executor), leaving_(executor) {}

  [[nodiscard]] const List& list() const { return list_; }

  void start(List sources);
  // Ends when each has reported all that it took.
  Task<> join() { return running_.join(); }
  // Ends when each is ready for the process to end, or after a few seconds.
  Task<> leave();

 private:
  Task<> keep_running(Source& source);
  Task<> see_off();

  const Node& node_;
  List list_;
  TaskGroup running_;
  TaskGroup leaving_;
  bool have_left_ = false;
  Notifier left_;
};

}  // namespace gpu_runner::service
