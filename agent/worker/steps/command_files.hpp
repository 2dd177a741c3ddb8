// The files through which a step sets variables, paths, outputs, state and its summary.
#pragma once

#include "agent/log/job_log.hpp"
#include "agent/worker/job/facts.hpp"
#include "agent/worker/steps/state.hpp"

namespace gpu_runner {

// The files stay until the job ends, as a background process may still write to them.
class CommandFiles {
 public:
  [[nodiscard]] static Result<CommandFiles> create(const fs::path& temp);

  // `key` is the file's name in the `github` context, such as "output".
  [[nodiscard]] fs::path path(std::string_view key) const { return paths_[key].string(); }
  [[nodiscard]] const Object& context() const { return paths_; }

  // False if a file is malformed. The others are read all the same.
  [[nodiscard]] bool read(StepEffects& effects, StepLog& log) const;

 private:
  Object paths_;
};

[[nodiscard]] bool artifacts_file_is_enabled(const JobFacts& facts);

// Logs an error instead for the one name that a step may not set. `means` names how it tried.
void export_variable(std::string name, std::string value, std::string_view means,
                     StepEffects& effects, StepLog& log);

}  // namespace gpu_runner
