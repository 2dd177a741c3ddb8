// Mistakes in a workflow or action file, and how they are shown.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner {

struct WorkflowError {
  // From 1; 0 where the error is about the whole file.
  int line = 0;
  int column = 0;
  std::string message;
  std::string file;
  // The offending line and, below it, a caret. Empty without a position.
  std::string excerpt;
};

using WorkflowErrors = std::vector<WorkflowError>;

// Gives the errors that name no file yet this name, and their excerpts from `text`.
void locate_errors(WorkflowErrors& errors, std::string_view file, std::string_view text);

// For each, "FILE:LINE:COLUMN: message" and the excerpt. There is no last newline.
[[nodiscard]] std::string render_errors(const WorkflowErrors& errors);

}  // namespace gpu_runner
