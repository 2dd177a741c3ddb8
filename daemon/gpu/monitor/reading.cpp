#include "daemon/gpu/monitor/reading.hpp"

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::health {
namespace {

Value encode_number(const std::optional<std::int64_t>& number) {
  return number ? Value(*number) : Value();
}

std::optional<std::int64_t> decode_number(const Value& value) {
  return value.is_number() ? std::optional(value.integer()) : std::nullopt;
}

Value encode_use(const GpuReading& gpu) {
  // It keeps a reading within one message.
  constexpr std::size_t most_processes = 32;
  Array processes;
  for (const GpuProcess& process : gpu.processes) {
    if (processes.size() == most_processes) break;
    processes.emplace_back(Object{{"id", process.id}, {"name", process.name}});
  }
  return Object{{"processes", std::move(processes)},
                {"used_memory", encode_number(gpu.used_memory)},
                {"busy_percent", encode_number(gpu.busy_percent)},
                {"has_desktop", gpu.has_desktop}};
}

GpuReading decode_use(const Value& message) {
  GpuReading gpu{.used_memory = decode_number(message["used_memory"]),
                 .busy_percent = decode_number(message["busy_percent"]),
                 .has_desktop = message["has_desktop"].boolean()};
  for (const Value& process : message["processes"].array()) {
    gpu.processes.push_back({static_cast<int>(process["id"].integer()), process["name"].string()});
  }
  return gpu;
}

}  // namespace

GpuProcess process_with_name(int id) {
  const std::string name = read_file(fmt::format("/proc/{}/comm", id), kib).value_or("");
  return {id, replace_all(trim(name), "\n", " ")};
}

Value encode_reading(const CardReading& reading) {
  Array faults;
  for (const Fault& fault : reading.faults) {
    faults.emplace_back(Object{{"text", fault.text},
                               {"severity", static_cast<int>(fault.severity)},
                               {"remedy", static_cast<int>(fault.remedy)},
                               {"gpu_instance", fault.gpu_instance}});
  }
  Array gpus;
  for (const GpuReading& gpu : reading.gpus) {
    gpus.push_back(encode_use(gpu));
  }
  return Object{{"driver_error", reading.driver_error},
                {"may_pass", reading.may_pass},
                {"faults", std::move(faults)},
                {"uncorrected_errors", encode_number(reading.uncorrected_errors)},
                {"contained_error", reading.contained_error},
                {"persistence_off", reading.persistence_off},
                {"notice", reading.notice},
                {"gpus", std::move(gpus)}};
}

CardReading decode_reading(const Value& message) {
  CardReading reading{.driver_error = message["driver_error"].string(),
                      .may_pass = message["may_pass"].boolean(),
                      .uncorrected_errors = decode_number(message["uncorrected_errors"]),
                      .contained_error = message["contained_error"].boolean(),
                      .persistence_off = message["persistence_off"].boolean(),
                      .notice = message["notice"].string()};
  for (const Value& fault : message["faults"].array()) {
    reading.faults.push_back({fault["text"].string(),
                              static_cast<Severity>(fault["severity"].integer()),
                              static_cast<Remedy>(fault["remedy"].integer()),
                              static_cast<int>(fault["gpu_instance"].integer())});
  }
  for (const Value& gpu : message["gpus"].array()) {
    reading.gpus.push_back(decode_use(gpu));
  }
  return reading;
}

Value encode_gpus(const std::vector<Gpu>& all) {
  Array gpus;
  for (const Gpu& gpu : all) {
    gpus.emplace_back(Object{{"amd", gpu.vendor == Vendor::amd},
                             {"model", gpu.model},
                             {"name", gpu.name},
                             {"pci", gpu.pci},
                             {"partition", gpu.partition},
                             {"memory_node", gpu.memory_node},
                             {"memory_bytes", gpu.memory_bytes},
                             {"uuid", gpu.uuid},
                             {"devices", gpu.devices},
                             {"profile", gpu.profile},
                             {"parent_uuid", gpu.parent_uuid},
                             {"gpu_instance", gpu.gpu_instance},
                             {"fabric", static_cast<int>(gpu.fabric)},
                             {"hive", gpu.hive},
                             {"peers", gpu.peers}});
  }
  return gpus;
}

std::vector<Gpu> decode_gpus(const Value& message) {
  std::vector<Gpu> gpus;
  for (const Value& gpu : message.array()) {
    gpus.push_back({.vendor = gpu["amd"].boolean() ? Vendor::amd : Vendor::nvidia,
                    .model = gpu["model"].string(),
                    .name = gpu["name"].string(),
                    .pci = gpu["pci"].string(),
                    .partition = static_cast<int>(gpu["partition"].integer()),
                    .memory_node = static_cast<int>(gpu["memory_node"].integer()),
                    .memory_bytes = static_cast<std::uint64_t>(gpu["memory_bytes"].integer()),
                    .uuid = gpu["uuid"].string(),
                    .devices = gpu["devices"].strings(),
                    .profile = gpu["profile"].string(),
                    .parent_uuid = gpu["parent_uuid"].string(),
                    .gpu_instance = static_cast<int>(gpu["gpu_instance"].integer()),
                    .fabric = static_cast<Fabric>(gpu["fabric"].integer()),
                    .hive = gpu["hive"].string(),
                    .peers = gpu["peers"].strings()});
  }
  return gpus;
}

Value encode_listing(const Result<FoundGpus>& found) {
  if (!found) return Object{{"error", found.error().message}};
  return Object{{"gpus", encode_gpus(found->gpus)}, {"warnings", found->warnings}};
}

Result<FoundGpus> decode_listing(const Value& message) {
  if (message["error"].is_string()) return fail("{}", message["error"].string());
  return FoundGpus{.gpus = decode_gpus(message["gpus"]), .warnings = message["warnings"].strings()};
}

}  // namespace gpu_runner::health
