// The readers of a file's parts. Each takes what check_schema() made, faulty or not, and adds the
// findings that a table cannot express.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "protocol/workflow/errors.hpp"
#include "protocol/workflow/workflow.hpp"

namespace gpu_runner {

// Sets the workflow's events, and what workflow_dispatch and workflow_call declare.
void read_triggers(const Template& on, Workflow& workflow, Findings& findings);

[[nodiscard]] std::vector<JobDefinition> read_jobs(const Template& jobs, Dialect dialect,
                                                   Findings& findings);

// Of a job or a composite action. A `parallel` block becomes background steps and a wait.
[[nodiscard]] std::vector<Step> read_steps(const Template& steps, Dialect dialect,
                                           Findings& findings);

// For the id of a job or a step.
void check_identifier(const Template& id, Findings& findings);
void check_concurrency(const Template& concurrency, Findings& findings);

// The items of a sequence, a scalar alone, or nothing for an absent value.
[[nodiscard]] inline std::span<const Template> one_or_many(const Template& source) {
  if (source.kind == Template::Kind::sequence) return source.items;
  return {&source, source.present() ? 1U : 0U};
}

// The string of a literal; empty for anything else.
[[nodiscard]] inline std::string literal_text(const Template& source) {
  return source.kind == Template::Kind::literal ? source.value.string() : "";
}

}  // namespace gpu_runner
