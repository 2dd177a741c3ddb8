// Kinds of GPU: those that can stand in for each other. A job's GPUs are all of one kind.
#pragma once

#include <string>
#include <vector>

#include "daemon/node/scheduler/placement.hpp"
#include "daemon/queue/pool.hpp"

namespace gpu_runner {

struct GpuKind {
  Vendor vendor = Vendor::nvidia;
  std::string model;
  // Empty for whole cards.
  std::string profile;
  bool mig = false;
  Positions gpus;
  // One of them has this part of the node's CPUs and memory: 64 for one of 8 partitions of 8 cards.
  std::size_t one_in = 1;
};

// By name.
[[nodiscard]] std::vector<GpuKind> kinds_of(const Machine& machine);

// "h100", "h100-1g.10gb", "mi300x-cpx".
[[nodiscard]] std::string kind_name(const std::string& model, const std::string& profile);

// Those that the pool may use and of which there are enough. A pool that names no profile gets
// parts of cards only where whole ones cannot serve it, and never several MIG instances.
[[nodiscard]] std::vector<const GpuKind*> kinds_for(const Pool& pool,
                                                    const std::vector<GpuKind>& kinds);

// Whether the pool may use a GPU of this model. "mi300" takes both MI300X and MI300A.
[[nodiscard]] bool takes_model(const Pool& pool, const std::string& model);

}  // namespace gpu_runner
