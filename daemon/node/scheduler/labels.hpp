// Which labels speak of GPUs, and so never lead to a pool without them.
#pragma once

#include <string>
#include <vector>

#include "daemon/node/scheduler/pool.hpp"

namespace gpu_runner {

using Labels = std::vector<std::string>;

// Adds those that are not there yet, in any letter case.
void add_labels(Labels& labels, const Labels& more);

[[nodiscard]] bool has_labels(const Pool& pool, const Labels& labels);

// "nvidia" and "cuda", or "amd" and "rocm".
[[nodiscard]] Labels vendor_labels(Vendor vendor);

// Whether it names a GPU, its vendor or its model: "NVIDIA", "cuda-12", "ubuntu-gpu".
[[nodiscard]] bool speaks_of_gpus(const std::string& label);

// Of labels that were given for every pool, those that a pool with this many GPUs answers to.
[[nodiscard]] Labels common_labels_for(int gpus, Labels labels);

// Copies of the pools, in their order, that also answer to a registration's labels.
[[nodiscard]] std::vector<Pool> with_common_labels(std::vector<Pool> pools, const Labels& labels);

}  // namespace gpu_runner
