#include "daemon/node/closing/usage_report.hpp"

#include <fmt/core.h>

#include <cmath>

#include "support/text.hpp"

namespace gpu_runner::closing {
namespace {

// Fewer readings could all fall between a short job's bursts.
bool was_idle(const health::GpuRecord& gpu) {
  constexpr int least_samples = 10;
  return gpu.samples >= least_samples && !gpu.was_used && gpu.faults.empty();
}

std::int64_t mean_busy_percent(const health::GpuRecord& gpu) {
  return std::lround(static_cast<double>(gpu.busy_sum) / gpu.busy_samples);
}

void add_gpu_lines(const health::GpuRecord& gpu, std::vector<std::string>& lines) {
  std::vector<std::string> figures;
  if (gpu.peak_memory) figures.push_back("peak memory " + describe_size(*gpu.peak_memory));
  if (gpu.busy_samples > 0) figures.push_back(fmt::format("{}% busy", mean_busy_percent(gpu)));
  if (!figures.empty()) lines.push_back(fmt::format("GPU {}: {}", gpu.pci, join(figures, ", ")));
  for (const health::Fault& fault : gpu.faults) {
    lines.push_back(fmt::format("##[warning]GPU {} reported: {}", gpu.pci, fault.text));
  }
}

}  // namespace

std::vector<std::string> usage_lines(const Evidence& evidence) {
  const JobUsage& usage = evidence.usage;
  std::vector<std::string> lines{fmt::format("Usage: CPU time {:.1f}s", usage.cpu_seconds)};
  if (usage.peak_memory_bytes > 0) {
    lines[0] += ", peak RAM " + describe_size(usage.peak_memory_bytes);
  }
  std::size_t idle = 0;
  for (const health::GpuRecord& gpu : evidence.gpus) {
    add_gpu_lines(gpu, lines);
    idle += was_idle(gpu) ? 1 : 0;
  }
  // A job that failed may not have come to its GPUs.
  if (idle > 0 && evidence.result == Outcome::success) {
    lines.push_back(fmt::format(
        "##[notice]This job left {} of its {} GPU{} idle. In a smaller pool it would start sooner.",
        idle, evidence.gpus.size(), evidence.gpus.size() == 1 ? "" : "s"));
  }
  return lines;
}

Value usage_document(const Evidence& evidence) {
  Array gpus;
  for (const health::GpuRecord& gpu : evidence.gpus) {
    Array errors;
    for (const health::Fault& fault : gpu.faults) {
      errors.emplace_back(fault.text);
    }
    gpus.emplace_back(
        Object{{"id", gpu.id},
               {"pci", gpu.pci},
               {"peak_memory_bytes", gpu.peak_memory ? Value(*gpu.peak_memory) : Value()},
               {"busy_percent", gpu.busy_samples > 0 ? Value(mean_busy_percent(gpu)) : Value()},
               {"idle", was_idle(gpu)},
               {"errors", std::move(errors)}});
  }
  const std::uint64_t peak = evidence.usage.peak_memory_bytes;
  return Object{{"cpu_seconds", evidence.usage.cpu_seconds},
                {"peak_memory_bytes", peak > 0 ? Value(peak) : Value()},
                {"gpus", std::move(gpus)}};
}

}  // namespace gpu_runner::closing
