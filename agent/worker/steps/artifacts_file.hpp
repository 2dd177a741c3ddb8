// The files and images that steps declare in GITHUB_ARTIFACTS, and GITHUB_ARTIFACTS_LIST.
#pragma once

#include <map>
#include <string>

#include "agent/log/annotations.hpp"
#include "protocol/value/value.hpp"

namespace gpu_runner {

// All that one job has declared.
class ArtifactSubjects {
 public:
  // Reads a step's GITHUB_ARTIFACTS and gives the number of new subjects. A missing file is no
  // error; a bad line records nothing.
  [[nodiscard]] Result<std::size_t> add_file(const fs::path& file, const StepPaths& paths);

  // Objects with name, digest and kind, sorted by name.
  [[nodiscard]] Array to_array() const;

  // The content of GITHUB_ARTIFACTS_LIST.
  [[nodiscard]] std::string list_json() const;

  [[nodiscard]] std::size_t size() const { return subjects_.size(); }

 private:
  std::map<std::string, Value> subjects_;
};

}  // namespace gpu_runner
