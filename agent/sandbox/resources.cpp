#include "agent/sandbox/resources.hpp"

namespace gpu_runner {
namespace {

std::vector<int> decode_numbers(const Value& encoded) {
  std::vector<int> numbers;
  for (const auto& number : encoded.array()) {
    numbers.push_back(static_cast<int>(number.integer()));
  }
  return numbers;
}

}  // namespace

Value encode_resources(const JobResources& resources) {
  Array gpus;
  for (const auto& gpu : resources.gpus) {
    gpus.emplace_back(Object{
        {"vendor", gpu.vendor}, {"pci", gpu.pci}, {"uuid", gpu.uuid}, {"devices", gpu.devices}});
  }
  Object ulimits;
  for (const auto& limit : resources.ulimits) {
    ulimits.set(limit.name, limit.value);
  }
  return Object{{"gpus", gpus},
                {"devices", resources.devices},
                {"cpus", Array(resources.cpus.begin(), resources.cpus.end())},
                {"numa_nodes", Array(resources.numa_nodes.begin(), resources.numa_nodes.end())},
                {"memory_bytes", resources.memory_bytes},
                {"disk_bytes", resources.disk_bytes},
                {"shm_bytes", resources.shm_bytes},
                {"processes", resources.processes},
                {"ulimits", ulimits}};
}

JobResources decode_resources(const Value& encoded) {
  const auto bytes = [&](std::string_view name) {
    return static_cast<std::uint64_t>(encoded[name].integer());
  };
  JobResources resources{.devices = encoded["devices"].strings(),
                         .cpus = decode_numbers(encoded["cpus"]),
                         .numa_nodes = decode_numbers(encoded["numa_nodes"]),
                         .memory_bytes = bytes("memory_bytes"),
                         .disk_bytes = bytes("disk_bytes"),
                         .shm_bytes = bytes("shm_bytes"),
                         .processes = static_cast<int>(encoded["processes"].integer())};
  for (const auto& gpu : encoded["gpus"].array()) {
    resources.gpus.push_back({gpu["vendor"].string(), gpu["pci"].string(), gpu["uuid"].string(),
                              gpu["devices"].strings()});
  }
  for (const auto& [name, value] : encoded["ulimits"].object()) {
    resources.ulimits.push_back({name, value.integer()});
  }
  return resources;
}

}  // namespace gpu_runner
