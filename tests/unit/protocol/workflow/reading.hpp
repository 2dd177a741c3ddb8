// Shorthands for the tests of the workflow reader.
#pragma once

#include <map>
#include <string>

#include "protocol/workflow/calls.hpp"

namespace gpu_runner {

// By reference, such as "./called.yml".
using CalledFiles = std::map<std::string, std::string>;

inline WorkflowLoader loader_of(const CalledFiles& files) {
  return [&files](const ActionReference& reference) -> Result<std::optional<std::string>> {
    const auto found = files.find(to_string(reference));
    if (found == files.end()) return fail("no such file");
    return found->second;
  };
}

inline tl::expected<Workflow, WorkflowErrors> read_with_calls(std::string_view text,
                                                              const WorkflowLoader& loader,
                                                              Dialect dialect = Dialect::github) {
  auto workflow = read_workflow("ci.yml", text, dialect);
  if (!workflow) return workflow;
  auto errors = load_called_workflows(*workflow, loader, dialect);
  if (!errors.empty()) return tl::unexpected(std::move(errors));
  return workflow;
}

// One line "FILE:LINE:COLUMN: message" for each error; empty for a valid workflow.
inline std::string errors_of(const tl::expected<Workflow, WorkflowErrors>& workflow) {
  if (workflow) return "";
  auto errors = workflow.error();
  for (auto& error : errors) {
    error.excerpt.clear();
  }
  return render_errors(errors);
}

inline std::string repeated(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) {
    result += fmt::format(fmt::runtime(text), i, i + 1);
  }
  return result;
}

}  // namespace gpu_runner
