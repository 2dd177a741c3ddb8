// Makes annotations from the error, warning and notice commands, and holds them to their limits.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "agent/log/secret_masker.hpp"
#include "agent/log/workflow_command.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// How to understand a path that a step names.
struct StepPaths {
  fs::path workspace;
  // Set for a step in a container: the job's path for an absolute path there, if it is mounted.
  std::function<std::optional<fs::path>(const fs::path&)> from_container;
};

// Repairs the lines and columns, and makes the file relative to the workspace. Masks nothing.
[[nodiscard]] Annotation make_annotation(const WorkflowCommand& command, const StepPaths& paths);

// A line or column. Nothing unless it is a number from 0 up.
[[nodiscard]] std::optional<int> parse_position(std::string_view text);

// "##[error]", "##[warning]" or "##[notice]".
[[nodiscard]] std::string_view log_tag(Annotation::Level level);

// One step's allowance: its first 10 annotations of each level.
class AnnotationAllowance {
 public:
  // The annotation as it may be stored: masked, and cut at 4096 characters. Nothing for a blank
  // message or past the allowance. With neither file nor line it points at `log_line`.
  [[nodiscard]] std::optional<Annotation> admit(Annotation annotation, const SecretMasker& masker,
                                                int log_line);

 private:
  std::array<int, 3> admitted_{};
};

}  // namespace gpu_runner
