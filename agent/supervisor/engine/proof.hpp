// Tries whether an image comes through the store unchanged, with this engine, kernel and disk.
#pragma once

#include "agent/contract/entry_points.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner::engine {

// For root, without threads. It takes about a second. A success holds until the next boot or until
// the engine's program changes, and a failure for a minute.
[[nodiscard]] Result<> prove_sharing(const EntryPoints& entry, const HostSpec& spec,
                                     const Program& program);

// The same with the trial that each job's engine makes of its mounts, and in a folder that it
// removes again. The error is for the operator. A node whose jobs have no engine of their own
// passes.
enum class Proof { fresh, remembered };
[[nodiscard]] Result<> check_sharing(const EntryPoints& entry, HostSpec spec, Proof proof);

}  // namespace gpu_runner::engine
