// The steps of a job message.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "protocol/job/job.hpp"

namespace gpu_runner {

// What GitHub wants to hear again about a step when it is reported. Empty where it does not apply.
struct StepTraits {
  // "run" or "runner", and the shell or the action.
  std::string type;
  std::string action_name;
  std::string ref;
  // The step's name in the message.
  std::string reference_name;
  bool background = false;
  std::string control_type;
  // The GUIDs of the steps that it waits for or cancels.
  std::vector<std::string> controlled_steps;
  std::string parallel_group;
};

struct MessageSteps {
  // Step::key is the step's GUID.
  std::vector<Step> steps;
  // By Step::key.
  std::map<std::string, StepTraits> traits;
};

[[nodiscard]] Result<MessageSteps> read_message_steps(const Value& steps);

}  // namespace gpu_runner
