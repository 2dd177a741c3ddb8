#include "daemon/node/closing/verdict.hpp"

#include <fmt/core.h>

#include <array>

#include "support/text.hpp"

namespace gpu_runner::closing {
namespace {

using Kind = Verdict::Kind;

// The GPU with the worst fault, the first among equals. Empty texts if none had one.
std::pair<std::string, health::Fault> worst_of(const std::vector<health::GpuRecord>& gpus) {
  std::pair<std::string, health::Fault> worst{"", {"", health::Severity::program}};
  for (const health::GpuRecord& gpu : gpus) {
    const health::Fault* fault = gpu.worst_fault();
    if (fault == nullptr) continue;
    if (worst.first.empty() || fault->severity > worst.second.severity) worst = {gpu.pci, *fault};
  }
  return worst;
}

Verdict gpu_verdict(const std::string& pci, const health::Fault& fault) {
  const std::string_view fate =
      fault.severity >= health::Severity::sick ? " It is quarantined." : "";
  return {Kind::gpu_fault, fmt::format("GPU {}: {}.{} Run the job again.", pci, fault.text, fate),
          pci, fault.text};
}

Verdict own_verdict(const Evidence& evidence) {
  if (evidence.usage.ran_out_of_processes) {
    return {Kind::runner,
            "It reached its limit on processes and threads. Start fewer, or raise the pool's "
            "`processes`."};
  }
  if (!evidence.proposed_cause.empty()) return {Kind::runner, evidence.proposed_cause};
  if (!evidence.reported) return {Kind::runner, "The job's agent ended without a result."};
  return {Kind::job, "The runner saw no fault in the node or its GPUs."};
}

}  // namespace

// A cause comes before what it may have caused: a dead GPU makes a job hang until its time-out, and
// a lack of memory or disk can end the agent.
std::optional<Verdict> judge(const Evidence& evidence) {
  const bool failed = evidence.result == Outcome::failure ||
                      (evidence.result == Outcome::cancelled && evidence.timed_out);
  if (!failed) return std::nullopt;
  const auto [pci, fault] = worst_of(evidence.gpus);
  if (fault.severity > health::Severity::program) return gpu_verdict(pci, fault);
  if (!evidence.runner_cause.empty()) return Verdict{Kind::runner, evidence.runner_cause};
  if (evidence.usage.ran_out_of_memory) {
    const std::uint64_t peak = evidence.usage.peak_memory_bytes;
    return Verdict{Kind::out_of_memory,
                   fmt::format("{} for lack of RAM{}. Use less, or a pool with more.",
                               evidence.reported ? "The kernel killed a process of the job"
                                                 : "The job was killed",
                               peak > 0 ? ", at " + describe_size(peak) : "")};
  }
  if (evidence.usage.ran_out_of_disk) {
    return Verdict{Kind::disk_full, "The job filled its disk. Write less, or use a larger one."};
  }
  if (evidence.usage.met_full_disk) {
    return Verdict{Kind::disk_full, "A disk of the node was full while the job ran. Run it again."};
  }
  if (evidence.timed_out) {
    return Verdict{Kind::timeout, "The job or one of its steps ran past its timeout-minutes."};
  }
  return own_verdict(evidence);
}

std::string_view name_of(Kind kind) {
  constexpr std::array names{"job", "out_of_memory", "disk_full", "timeout", "gpu_fault", "runner"};
  return names[static_cast<std::size_t>(kind)];
}

std::string_view title_of(Kind kind) {
  constexpr std::array titles{
      "the job's own failure", "out of host memory", "disk full", "time-out", "GPU fault",
      "the runner's failure"};
  return titles[static_cast<std::size_t>(kind)];
}

}  // namespace gpu_runner::closing
