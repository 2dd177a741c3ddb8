// Starts a process that is root of the store's ids only, for work on the stored images.
#pragma once

#include <functional>
#include <vector>

#include "agent/common/engine/host_engine.hpp"
#include "agent/common/engine/image_store.hpp"
#include "agent/contract/spec.hpp"
#include "support/error.hpp"

namespace gpu_runner::engine {

// Gets the store as it is mounted for it, and an empty folder there.
using StoreWork = std::function<Result<>(const ImageStore&, const fs::path& scratch)>;

// For a process without threads. Runs `work` in a child with namespaces of its own but the host's
// network, which keeps only the descriptors `kept`. The caller runs `meanwhile`.
[[nodiscard]] Result<> run_in_store(const HostSpec& spec, Kind kind, std::vector<int> kept,
                                    const StoreWork& work,
                                    const std::function<void()>& meanwhile = {});

}  // namespace gpu_runner::engine
