// Pools: the job sizes that a node offers, and which one a job's labels choose.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner {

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
  // hold = "use". Never for a pool without GPUs.
  bool on_demand = false;
  // Its runner group on GitHub; empty for the registration's.
  std::string group;
  // In the copy that a job's second try waits with: the PCI addresses of cards that it must not
  // get.
  std::vector<std::string> avoided_cards;
  // Those that it gets only if too few others are free.
  std::vector<std::string> doubted_cards;
};

// The smallest pool that has all the labels, in any letter case. Labels that fit pools both with
// and without GPUs choose one with, unless one of them is the name of the pool without. The error
// lists what is on offer.
[[nodiscard]] Result<const Pool*> route(const std::vector<Pool>& pools,
                                        const std::vector<std::string>& labels);
// The result would point into what has gone.
void route(std::vector<Pool>&& pools, const std::vector<std::string>& labels) = delete;

using Labels = std::vector<std::string>;

// Adds those that are not there yet, in any letter case.
void add_labels(Labels& labels, const Labels& more);

[[nodiscard]] bool has_labels(const Pool& pool, const Labels& labels);

// Those of a job's labels that the pool has itself. The rest are the registration's, which every
// pool has.
[[nodiscard]] Labels labels_of_pool(const Pool& pool, Labels labels);

// Whether it names a GPU, its vendor or its model: "NVIDIA", "cuda-12", "ubuntu-gpu".
[[nodiscard]] bool speaks_of_gpus(const std::string& label);

// Of labels that were given for every pool, those that a pool with this many GPUs answers to.
[[nodiscard]] Labels common_labels_for(int gpus, Labels labels);

// Copies of the pools that are in this runner group. If none has it as its own, it can only be the
// registration's, and they are those without one.
[[nodiscard]] std::vector<Pool> pools_of_group(std::vector<Pool> pools, const std::string& group);

// Copies of the pools, in their order, that also answer to a registration's labels.
[[nodiscard]] std::vector<Pool> with_common_labels(std::vector<Pool> pools, const Labels& labels);

}  // namespace gpu_runner
