// What the operator has taken out of service, with `drain` or by stopping the daemon, as a running
// node heeds it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "daemon/gpu/machine.hpp"
#include "daemon/state/drain_records.hpp"
#include "protocol/async/task.hpp"

namespace gpu_runner {

class Drains {
 public:
  // `on_change` is called from look().
  Drains(fs::path state_folder, std::function<void()> on_change);

  // Reads the records again, which any process may have changed.
  void look();

  [[nodiscard]] const DrainMap& all() const { return drains_; }
  // Empty unless the whole node is drained.
  [[nodiscard]] const std::string& pause_reason() const { return pause_reason_; }
  // Whether this GPU's card is drained. A drained node still leases to the jobs that it has.
  [[nodiscard]] bool covers(const Gpu& gpu) const;

  // For a source's work that may bring a job, or that reports one. `drain --wait` outwaits it.
  template <typename T>
  [[nodiscard]] Task<T> counted(Task<T> work) const {
    return holding(work_, std::move(work));
  }
  [[nodiscard]] bool has_counted_work() const { return work_.use_count() > 1; }

  // The daemon's own drain is over, or it has none: its jobs are being stopped. Until then, sources
  // are as patient with a failing forge as ever.
  [[nodiscard]] bool has_run_out() const { return has_run_out_; }
  void run_out() { has_run_out_ = true; }

 private:
  // Shared, because the event loop may destroy a coroutine after the node.
  using Token = std::shared_ptr<const bool>;

  template <typename T>
  static Task<T> holding([[maybe_unused]] Token token, Task<T> work) {
    co_return co_await std::move(work);
  }

  void take(DrainMap drains);

  fs::path state_folder_;
  std::function<void()> on_change_;
  DrainMap drains_;
  std::string pause_reason_;
  Token work_ = std::make_shared<const bool>();
  bool has_run_out_ = false;
};

}  // namespace gpu_runner
