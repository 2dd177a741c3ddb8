// What steps change for the steps after them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "protocol/job/job.hpp"

namespace gpu_runner {

// Writes to GITHUB_ENV and GITHUB_PATH, in their order.
struct Exports {
  std::vector<std::pair<std::string, std::string>> env;
  std::vector<std::string> path;
};

// All that one stage of a step has set.
struct StepEffects {
  Exports exports;
  Object outputs;
  Object state{KeyCase::exact};
  // Why the runner is to blame if the step fails; empty if it is not.
  std::string runner_cause;
};

// A background step works on a copy, whose exports reach the job when a step waits for it.
class JobState {
 public:
  explicit JobState(Object env) : env_(std::move(env)) {}

  [[nodiscard]] JobState copy_for_background() const;
  void apply(const Exports& exports);
  // Everything applied since this state was made.
  [[nodiscard]] const Exports& exports() const { return applied_; }

  [[nodiscard]] const Object& env() const { return env_; }
  // The GITHUB_PATH entries, newest first, followed by `base`.
  [[nodiscard]] std::string search_path(const std::string& base) const;

  // `container` and `services` of the `job` context.
  [[nodiscard]] const Object& containers() const { return containers_; }
  void set_containers(Object containers) { containers_ = std::move(containers); }

  void fail() { failed_ = true; }
  // job.status. A cancel overrides a failure.
  [[nodiscard]] Outcome status() const;

 private:
  Object env_;
  std::vector<std::string> path_;
  Object containers_;
  Exports applied_;
  bool failed_ = false;
};

// cancelled is worse than failure, which is worse than success. Skipped counts as success.
[[nodiscard]] Outcome worse_of(Outcome a, Outcome b);

}  // namespace gpu_runner
