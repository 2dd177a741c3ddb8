// A container holds only the leased GPUs, so they are numbered from zero there.
#include "agent/container/gate/judge/parts.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

// The vendors' container tools read these on the host, and hand out what they name.
bool grants_devices(std::string_view name) {
  return name == "NVIDIA_VISIBLE_DEVICES" || name == "AMD_VISIBLE_DEVICES";
}

Environment right_values(const Terms& terms, bool has_lease) {
  Environment values{{"NVIDIA_VISIBLE_DEVICES", "void"}, {"AMD_VISIBLE_DEVICES", "void"}};
  if (!has_lease || terms.resources.gpus.empty()) return values;
  std::vector<std::string> uuids;
  std::vector<std::string> nvidia;
  std::vector<std::string> amd;
  for (const auto& gpu : terms.resources.gpus) {
    auto& numbers = gpu.vendor == "nvidia" ? nvidia : amd;
    numbers.push_back(std::to_string(numbers.size()));
    if (gpu.vendor == "nvidia" && !gpu.uuid.empty()) uuids.push_back(gpu.uuid);
  }
  if (!uuids.empty()) values["NVIDIA_VISIBLE_DEVICES"] = join(uuids, ",");
  const auto& cuda = uuids.size() == nvidia.size() ? uuids : nvidia;
  values["CUDA_VISIBLE_DEVICES"] = join(nvidia.empty() ? amd : cuda, ",");
  for (const char* name : {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}) {
    if (!amd.empty()) values[name] = join(amd, ",");
  }
  for (const char* name :
       {"CUDA_DEVICE_ORDER", "GPU_RUNNER_POOL", "GPU_RUNNER_GPU_COUNT", "GPU_RUNNER_GPUS"}) {
    const auto found = terms.environment.find(name);
    if (found != terms.environment.end()) values.insert(*found);
  }
  return values;
}

// Takes from `right` each that the client has set. A value that a step only passed on is the
// host's, and is replaced; one that it chose itself stays.
Array corrected(const Value& variables, const Terms& terms, Environment& right) {
  const Environment all_right = right;
  Array result;
  for (const auto& variable : variables.strings()) {
    const auto equals = variable.find('=');
    // Podman would fill these in from its own environment.
    if (equals == std::string::npos) continue;
    const std::string name = variable.substr(0, equals);
    const auto outside = terms.environment.find(name);
    const bool passed_on =
        outside != terms.environment.end() && outside->second == variable.substr(equals + 1);
    const auto found = all_right.find(trim(name));
    const bool replaced = found != all_right.end() && (passed_on || grants_devices(found->first));
    result.emplace_back(replaced ? name + "=" + found->second : variable);
    right.erase(name);
  }
  return result;
}

}  // namespace

Array creation_variables(const Value& variables, const Terms& terms, bool has_lease) {
  Environment right = right_values(terms, has_lease);
  Array result = corrected(variables, terms, right);
  for (const auto& [name, value] : right) {
    result.emplace_back(fmt::format("{}={}", name, value));
  }
  return result;
}

Array exec_variables(const Value& variables, const Terms& terms, bool has_lease) {
  Environment right = right_values(terms, has_lease);
  return corrected(variables, terms, right);
}

}  // namespace gpu_runner::gate
