// Whose fault a job's failure was. Pure logic.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/supervisor/cgroup/usage.hpp"
#include "daemon/gpu/health/gpu_state.hpp"
#include "protocol/job/job.hpp"

namespace gpu_runner::closing {

struct Verdict {
  enum class Kind { job, out_of_memory, disk_full, timeout, gpu_fault, runner };

  Kind kind = Kind::job;
  // Whole sentences.
  std::string message;
  // For a GPU fault: the card's PCI address, and its error.
  std::string gpu;
  std::string error;
};

struct Evidence {
  Outcome result = Outcome::failure;
  // The job's time limit, or that of a step which failed it.
  bool timed_out = false;
  // Whether the job told its result itself.
  bool reported = true;
  // Why the runner stopped it or could not start it; otherwise empty.
  std::string runner_cause;
  // Why the agent blames the runner's policy or set-up for the step that failed; otherwise empty.
  std::string proposed_cause;
  JobUsage usage;
  std::vector<health::GpuRecord> gpus;
};

// Nothing for a job that succeeded, or that someone cancelled.
[[nodiscard]] std::optional<Verdict> judge(const Evidence& evidence);

// As in --json: "gpu_fault".
[[nodiscard]] std::string_view name_of(Verdict::Kind kind);
// For people: "GPU fault".
[[nodiscard]] std::string_view title_of(Verdict::Kind kind);

}  // namespace gpu_runner::closing
