// Reads an AMD card from sysfs: errors from its PCI device, processes from the KFD driver.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "daemon/health/monitor/sensor.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::health {
namespace {

constexpr const char* kfd_folder = "/sys/class/kfd/kfd";

std::optional<std::int64_t> read_number(const fs::path& file) {
  return parse_integer(trim(read_file(file, kib).value_or("")));
}

// From a file of "name number" lines.
std::optional<std::int64_t> read_entry(const fs::path& file, std::string_view name) {
  for (const auto& line : split(read_file(file, 64 * kib).value_or(""), '\n')) {
    if (line.starts_with(name)) return parse_integer(trim(line.substr(name.size())));
  }
  return std::nullopt;
}

// The number by which KFD names the GPU in a process's files.
std::optional<std::int64_t> kfd_id_of(const Gpu& gpu) {
  const fs::path nodes = fs::path(kfd_folder) / "topology/nodes";
  for (const auto& node : list_folder(nodes)) {
    const auto minor = read_entry(nodes / node / "properties", "drm_render_minor ");
    const std::string device = fmt::format("/dev/dri/renderD{}", minor.value_or(-1));
    if (std::ranges::count(gpu.devices, device) > 0) return read_number(nodes / node / "gpu_id");
  }
  return std::nullopt;
}

// A device that is gone reads as all ones. So does the vendor id of a virtual function that is
// well, which is why this reads the class.
bool reads_as_absent(const fs::path& device) {
  constexpr off_t class_offset = 8;
  const auto config = open_file(device / "config", O_RDONLY);
  std::uint32_t word = 0;
  return config && ::pread(config->get(), &word, sizeof word, class_offset) == sizeof word &&
         word == 0xffffffff;
}

class AmdSensor final : public Sensor {
 public:
  explicit AmdSensor(Card card)
      : card_(std::move(card)), device_(fs::path("/sys/bus/pci/devices") / card_.pci()) {}

  CardReading read() override {
    // A container may hide the PCI devices, so only one that was there can be missed.
    const bool present = is_folder(device_);
    if ((seen_ && !present) || reads_as_absent(device_)) {
      return {.faults = {{"fallen off the bus", Severity::dead, Remedy::person}}};
    }
    seen_ = present;
    if (kfd_ids_.empty()) std::ranges::transform(card_.gpus, back_inserter(kfd_ids_), kfd_id_of);
    CardReading reading;
    count_errors(reading);
    read_bad_pages(reading);
    for (std::size_t gpu = 0; gpu < card_.gpus.size(); ++gpu) {
      reading.gpus.push_back(read_use(card_.gpus[gpu], kfd_ids_[gpu]));
    }
    return reading;
  }

 private:
  // A sum that lacks a block would seem to rise when that block can be read again.
  void count_errors(CardReading& reading) {
    std::int64_t sum = 0;
    for (const auto& name : list_folder(device_ / "ras")) {
      if (!name.ends_with("_err_count")) continue;
      if (const auto count = read_entry(device_ / "ras" / name, "ue:")) errors_[name] = *count;
    }
    for (const auto& [block, count] : errors_) {
      sum += count;
    }
    if (!errors_.empty()) reading.uncorrected_errors = sum;
  }

  // Each line ends in R for a page that is retired, P for pending or F for failed.
  void read_bad_pages(CardReading& reading) const {
    const auto pages = split(read_file(device_ / "ras/gpu_vram_bad_pages", mib).value_or(""), '\n');
    const auto any_is = [&](std::string_view flag) {
      return std::ranges::any_of(pages, [&](const auto& page) { return page.ends_with(flag); });
    };
    if (any_is(": F")) {
      reading.faults.push_back(
          {"a bad memory page could not be retired", Severity::sick, Remedy::person});
    }
    if (any_is(": P")) reading.notice = "a bad memory page waits to be retired";
  }

  [[nodiscard]] GpuReading read_use(const Gpu& gpu, std::optional<std::int64_t> kfd_id) const {
    GpuReading use;
    const fs::path processes = fs::path(kfd_folder) / "proc";
    std::int64_t their_memory = 0;
    for (const auto& name : kfd_id ? list_folder(processes) : std::vector<std::string>()) {
      // A process has this file for every GPU that it can see.
      const auto bytes = read_number(processes / name / fmt::format("vram_{}", kfd_id.value_or(0)));
      if (bytes.value_or(0) == 0) continue;
      their_memory += bytes.value_or(0);
      use.processes.push_back(process_with_name(static_cast<int>(parse_integer(name).value_or(0))));
    }
    // The device's figures are the whole card's, to which the neighbours add.
    if (gpu.partition >= 0) {
      if (kfd_id) use.used_memory = their_memory;
      return use;
    }
    use.used_memory = read_number(device_ / "mem_info_vram_used");
    use.busy_percent = read_number(device_ / "gpu_busy_percent");
    return use;
  }

  Card card_;
  fs::path device_;
  bool seen_ = false;
  std::vector<std::optional<std::int64_t>> kfd_ids_;
  // Uncorrected ones, by RAS block.
  std::map<std::string, std::int64_t> errors_;
};

}  // namespace

std::unique_ptr<Sensor> make_amd_sensor(Card card) {
  return std::make_unique<AmdSensor>(std::move(card));
}

}  // namespace gpu_runner::health
