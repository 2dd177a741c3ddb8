// Tries whether an image comes through the store unchanged, with this engine, kernel and disk.
#pragma once

#include "agent/engine/instance.hpp"
#include "agent/process/spec.hpp"

namespace gpu_runner::engine {

// For root, without threads. It takes about a second.
[[nodiscard]] Result<> prove_sharing(const AgentSpec& spec, const Program& program);

// The same, but a success holds until the machine or the engine's program changes.
[[nodiscard]] Result<> prove_sharing_once(const AgentSpec& spec, const Program& program);

// What follows from a failure, and what to do.
[[nodiscard]] std::string describe_no_sharing(std::string_view cause);

}  // namespace gpu_runner::engine
