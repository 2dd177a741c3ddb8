// What GitHub is told about a job, and the words and times in which both protocols say it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/github/job/steps.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

struct StepStatus {
  enum class State { pending, running, ended };

  // A GUID.
  std::string id;
  int number = 0;
  std::string name;
  State state = State::pending;
  // Each is valid once the state has got that far.
  Timestamp started;
  Timestamp ended;
  Outcome conclusion = Outcome::success;
  std::vector<Annotation> annotations;
  StepTraits traits;
};

struct Completion {
  Outcome result = Outcome::failure;
  Object outputs;
  std::string environment_url;
  std::vector<StepStatus> steps;
  // Those that belong to no step.
  std::vector<Annotation> annotations;
};

// "succeeded", "failed", "canceled" or "skipped".
[[nodiscard]] std::string_view task_result(Outcome outcome);

// {NAME: {"value": ...}}.
[[nodiscard]] Value encode_outputs(const Object& outputs);

// With three fraction digits, for the results service.
[[nodiscard]] std::string millisecond_time(Timestamp time);
// With seven, for everything else.
[[nodiscard]] std::string tick_time(Timestamp time);
// To the second. Nothing for an unset or malformed time.
[[nodiscard]] std::optional<Timestamp> parse_service_time(const std::string& text);

}  // namespace gpu_runner
