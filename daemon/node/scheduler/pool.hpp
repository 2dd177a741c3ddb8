// Pools: the job sizes that a node offers, and which one a job's labels choose.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"
#include "support/error.hpp"

namespace gpu_runner {

struct Settings;

struct Pool {
  std::string name;
  // All that it answers to, the common ones included.
  std::vector<std::string> labels;
  int gpus = 0;
  // Empty for any model. With a profile, as in "mi300x-cpx", for such parts of cards alone.
  std::string model;
  // 0 for a share in proportion to the GPUs.
  int cpus = 0;
  std::uint64_t memory_bytes = 0;
  // Its runners in a fixed split on GitHub; -1 to derive the number.
  int runners = -1;
};

// The pools in force, smallest first. One that the machine could never serve is an error.
[[nodiscard]] Result<std::vector<Pool>> make_pools(const Settings& settings,
                                                   const Machine& machine);

// Whether the pool may use a GPU of this model. "mi300" takes both MI300X and MI300A.
[[nodiscard]] bool takes_model(const Pool& pool, const std::string& model);

// The smallest pool that has all the labels, in any letter case. Labels that fit pools both with
// and without GPUs choose one with. The error lists what is on offer.
[[nodiscard]] Result<const Pool*> route(const std::vector<Pool>& pools,
                                        const std::vector<std::string>& labels);

}  // namespace gpu_runner
