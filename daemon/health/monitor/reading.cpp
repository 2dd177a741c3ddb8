#include "daemon/health/monitor/reading.hpp"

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

Value encode_gpu(const GpuReading& gpu) {
  // It keeps a reading within one message.
  constexpr std::size_t most_processes = 32;
  Array processes;
  for (const GpuProcess& process : gpu.processes) {
    if (processes.size() == most_processes) break;
    processes.emplace_back(Object{{"id", process.id}, {"name", process.name}});
  }
  return Object{{"processes", std::move(processes)},
                {"used_memory", encode_number(gpu.used_memory)},
                {"busy_percent", encode_number(gpu.busy_percent)}};
}

GpuReading decode_gpu(const Value& message) {
  GpuReading gpu{.used_memory = decode_number(message["used_memory"]),
                 .busy_percent = decode_number(message["busy_percent"])};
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
    gpus.push_back(encode_gpu(gpu));
  }
  return Object{{"driver_error", reading.driver_error},
                {"faults", std::move(faults)},
                {"uncorrected_errors", encode_number(reading.uncorrected_errors)},
                {"notice", reading.notice},
                {"gpus", std::move(gpus)}};
}

CardReading decode_reading(const Value& message) {
  CardReading reading{.driver_error = message["driver_error"].string(),
                      .uncorrected_errors = decode_number(message["uncorrected_errors"]),
                      .notice = message["notice"].string()};
  for (const Value& fault : message["faults"].array()) {
    reading.faults.push_back({fault["text"].string(),
                              static_cast<Severity>(fault["severity"].integer()),
                              static_cast<Remedy>(fault["remedy"].integer()),
                              static_cast<int>(fault["gpu_instance"].integer())});
  }
  for (const Value& gpu : message["gpus"].array()) {
    reading.gpus.push_back(decode_gpu(gpu));
  }
  return reading;
}

Value encode_card(const Card& card) {
  Array gpus;
  for (const Gpu& gpu : card.gpus) {
    gpus.emplace_back(Object{{"amd", gpu.vendor == Vendor::amd},
                             {"pci", gpu.pci},
                             {"partition", gpu.partition},
                             {"uuid", gpu.uuid},
                             {"devices", gpu.devices}});
  }
  return gpus;
}

Card decode_card(const Value& message) {
  Card card;
  for (const Value& gpu : message.array()) {
    card.gpus.push_back({.vendor = gpu["amd"].boolean() ? Vendor::amd : Vendor::nvidia,
                         .pci = gpu["pci"].string(),
                         .partition = static_cast<int>(gpu["partition"].integer()),
                         .uuid = gpu["uuid"].string(),
                         .devices = gpu["devices"].strings()});
  }
  return card;
}

}  // namespace gpu_runner::health
