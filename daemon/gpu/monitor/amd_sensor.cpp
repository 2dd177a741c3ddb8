// Reads an AMD card from sysfs: errors from its PCI device, processes from the KFD driver.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "daemon/gpu/monitor/sensor.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::health {
namespace {

constexpr const char* kfd_folder = "/sys/class/kfd/kfd";

std::optional<std::int64_t> read_number(const fs::path& file) {
  return parse_integer(trim(read_file(file, kib).value_or("")));
}

std::vector<std::string> read_lines(const fs::path& file) {
  return split(read_file(file, mib).value_or(""), '\n');
}

// From "name number" lines.
std::optional<std::int64_t> entry(const std::vector<std::string>& lines, std::string_view name) {
  for (const auto& line : lines) {
    if (line.starts_with(name)) return parse_integer(trim(line.substr(name.size())));
  }
  return std::nullopt;
}

// The number by which KFD names the GPU in a process's files.
std::optional<std::int64_t> kfd_id_of(const Gpu& gpu) {
  const fs::path nodes = fs::path(kfd_folder) / "topology/nodes";
  for (const auto& node : list_folder(nodes)) {
    const auto minor = entry(read_lines(nodes / node / "properties"), "drm_render_minor ");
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

bool drives_a_screen(const fs::path& device) {
  for (const auto& card : list_folder(device / "drm")) {
    for (const auto& connector : list_folder(device / "drm" / card)) {
      if (!connector.starts_with(card + "-")) continue;
      const auto state = read_file(device / "drm" / card / connector / "enabled", kib);
      if (state && state->starts_with("enabled")) return true;
    }
  }
  return false;
}

class AmdSensor final : public Sensor {
 public:
  AmdSensor(Card card, std::chrono::milliseconds patience)
      : card_(std::move(card)),
        device_(fs::path("/sys/bus/pci/devices") / card_.pci()),
        patience_(patience) {}

  CardReading read(Depth depth) override {
    // A container may hide the PCI devices, so only one that was there can be missed.
    const bool present = is_folder(device_);
    if (seen_ && !present) return {.faults = {fallen_off_the_bus()}};
    seen_ = present;
    if (reads_as_absent(device_)) return read_silent_card();
    silent_since_.reset();
    if (kfd_ids_.empty()) std::ranges::transform(card_.gpus, back_inserter(kfd_ids_), kfd_id_of);
    if (depth == Depth::full || std::chrono::steady_clock::now() >= next_count_) count_errors();
    CardReading reading{.notice = read_bad_pages()};
    for (const auto& [block, count] : errors_) {
      reading.uncorrected_errors = reading.uncorrected_errors.value_or(0) + count;
    }
    for (std::size_t gpu = 0; gpu < card_.gpus.size(); ++gpu) {
      reading.gpus.push_back(read_use(card_.gpus[gpu], kfd_ids_[gpu]));
    }
    return reading;
  }

 private:
  // A card also leaves the bus for a moment while its driver resets it, or its hive.
  CardReading read_silent_card() {
    if (!silent_since_) silent_since_ = std::chrono::steady_clock::now();
    CardReading reading{
        .driver_error = "it does not answer on the PCI bus, as during a reset; see dmesg",
        .may_pass = true};
    if (std::chrono::steady_clock::now() - *silent_since_ >= patience_)
      reading.faults = {fallen_off_the_bus()};
    return reading;
  }

  // Each of these files asks the card's firmware, so they are not read every second. A block that
  // cannot be read keeps its count, or the sum would seem to rise when it can be read again.
  void count_errors() {
    next_count_ = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    for (const auto& name : list_folder(device_ / "ras")) {
      if (!name.ends_with("_err_count") && !name.starts_with("aca_")) continue;
      const auto lines = read_lines(device_ / "ras" / name);
      // A deferred error is an uncorrected one whose data is marked as bad.
      const auto uncorrected = entry(lines, "ue:");
      if (uncorrected) errors_[name] = *uncorrected + entry(lines, "de:").value_or(0);
    }
  }

  // Each line ends in R for a page that is retired, P for pending or F for failed. But drivers from
  // before April 2024 say F of every retired page, and a new bad page is a counted error anyway.
  [[nodiscard]] std::string read_bad_pages() const {
    const auto pages = read_lines(device_ / "ras/gpu_vram_bad_pages");
    const auto any_is = [&](std::string_view flag) {
      return std::ranges::any_of(pages, [&](const auto& page) { return page.ends_with(flag); });
    };
    if (any_is(": F")) {
      return "a bad memory page is listed as not retired, which older drivers say of every one";
    }
    return any_is(": P") ? "a bad memory page waits to be retired" : "";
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
    use.has_desktop = drives_a_screen(device_);
    return use;
  }

  Card card_;
  fs::path device_;
  std::chrono::milliseconds patience_;
  bool seen_ = false;
  std::optional<std::chrono::steady_clock::time_point> silent_since_;
  std::chrono::steady_clock::time_point next_count_;
  std::vector<std::optional<std::int64_t>> kfd_ids_;
  // Uncorrected ones, by RAS block.
  std::map<std::string, std::int64_t> errors_;
};

}  // namespace

std::unique_ptr<Sensor> make_amd_sensor(Card card, std::chrono::milliseconds patience) {
  return std::make_unique<AmdSensor>(std::move(card), patience);
}

}  // namespace gpu_runner::health
