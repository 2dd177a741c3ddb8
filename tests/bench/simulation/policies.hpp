// The ways of sharing a node that the simulation compares.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "daemon/gpu/machine.hpp"
#include "tests/bench/simulation/workload.hpp"

namespace simulation {

// A job's id is its position in the workload.
class Policy {
 public:
  virtual ~Policy() = default;
  virtual void arrive(std::size_t id, const Job& job) = 0;
  // Starts what may start now, and says which.
  [[nodiscard]] virtual std::vector<std::size_t> start(Duration now) = 0;
  virtual void end(std::size_t id, const Job& job) = 0;
};

// The node's own WaitingLine and Scheduler. Run times are learnt on the way, from none.
[[nodiscard]] std::unique_ptr<Policy> make_node(const gpu_runner::Machine& machine);

// Runners of these sizes. A job waits for one of the smallest size that is large enough, as its
// label says. With Fit::overflow it also takes a larger runner that is idle.
enum class Fit { by_label, overflow };
[[nodiscard]] std::unique_ptr<Policy> make_fixed_split(const std::vector<int>& runners, Fit fit);

// Starts whatever fits, and never drains.
[[nodiscard]] std::unique_ptr<Policy> make_greedy();

}  // namespace simulation
