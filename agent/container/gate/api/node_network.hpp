// Gives all that a job runs or builds in the engine the proxy and certificates of its steps.
#pragma once

#include <string>
#include <string_view>

#include "agent/container/gate/api/gate.hpp"

namespace gpu_runner::gate {

// Where a container has the job's certificates.
constexpr std::string_view certificates_in_container = "/etc/gpu-runner-certificates.pem";

// What the client has chosen itself stays. The job's containers so far are reached directly.
void add_proxy_variables(Gate& gate, Verdict& verdict);
void add_certificate_variables(const Gate& gate, Verdict& verdict);

// `arguments` is a build's JSON object. Engines keep these names out of the image and its history.
[[nodiscard]] Object with_proxy_arguments(const Gate& gate, const Value& arguments);

}  // namespace gpu_runner::gate
