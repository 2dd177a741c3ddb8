// What the driver says of one card at one moment, and how that travels from the monitor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/health/card.hpp"
#include "daemon/health/fault.hpp"
#include "protocol/value/value.hpp"

namespace gpu_runner::health {

struct GpuProcess {
  int id = 0;
  // Empty if it has ended, or is outside our pid namespace.
  std::string name;
};

// What a driver does not tell is left empty.
struct GpuReading {
  std::vector<GpuProcess> processes;
  std::optional<std::int64_t> used_memory;
  std::optional<std::int64_t> busy_percent;
};

struct CardReading {
  // Why the driver could not be asked.
  std::string driver_error;
  // Events since the last reading, and conditions that hold now.
  std::vector<Fault> faults;
  // A count that only rises.
  std::optional<std::int64_t> uncorrected_errors;
  // Worth the operator's notice, but no reason to stop work.
  std::string notice;
  // In the order of Card::gpus.
  std::vector<GpuReading> gpus;
};

[[nodiscard]] GpuProcess process_with_name(int id);

[[nodiscard]] Value encode_reading(const CardReading& reading);
[[nodiscard]] CardReading decode_reading(const Value& message);

// Only the facts that a sensor needs.
[[nodiscard]] Value encode_card(const Card& card);
[[nodiscard]] Card decode_card(const Value& message);

}  // namespace gpu_runner::health
