// A step's log on a journal of its own, for targets that check what reaches it.
#pragma once

#include <string>
#include <string_view>

#include "agent/log/annotations.hpp"
#include "agent/log/job_log.hpp"
#include "support/files.hpp"

namespace gpu_runner::fuzz {

// The log hides it from the start. The seeds and dictionaries have it too.
constexpr std::string_view known_secret = "hunter2-XYZ";

class LoggedStep {
 public:
  LoggedStep();

  [[nodiscard]] StepLog& log() { return step_; }
  [[nodiscard]] const fs::path& workspace() const { return folder_.path(); }
  // As in a container, so that an absolute path leads into the workspace too.
  [[nodiscard]] StepPaths paths() const;

  // The records without their times. Requires that each is whole and free of the secret.
  [[nodiscard]] std::string checked_journal();

 private:
  TempFolder folder_;
  JobLog job_;
  StepLog step_{job_, 1};
};

}  // namespace gpu_runner::fuzz
