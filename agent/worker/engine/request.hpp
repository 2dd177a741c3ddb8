// Makes a request for a container fit the job. Workflows copy flags from each other that assume a
// whole machine; here they get the job's share of it.
#pragma once

#include "agent/common/engine/host_engine.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner::engine {

// The body of POST /containers/create.
struct CreateRequest {
  explicit CreateRequest(const Value& body);

  [[nodiscard]] Value body() const;

  Object config;
  Object host;
  Environment variables;
  // For the client, about what was changed.
  std::vector<std::string> warnings;
};

// How NVIDIA's container toolkit adds the driver's libraries.
enum class Toolkit { none, hook, cdi };

struct JobShare {
  const HostSpec& spec;
  Kind kind = Kind::docker;
  // Whether the engine is the job's own.
  bool is_own = true;
  Toolkit toolkit = Toolkit::none;
};

// The worker sets it on a container that gets the job's GPUs without asking.
constexpr std::string_view gpus_label = "gpu-runner.gpus";

// Every way of asking for GPUs gives the job's own. The pool's further devices are always there.
[[nodiscard]] Result<> fit_devices(CreateRequest& request, const JobShare& share);

// CPUs, memory, ulimits and groups.
void fit_limits(CreateRequest& request, const JobShare& share);

// Before the engine starts, in its mount namespace.
[[nodiscard]] Toolkit prepare_toolkit(const HostSpec& spec);

}  // namespace gpu_runner::engine
