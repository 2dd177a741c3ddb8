// Frames for a plan, where an input may lack its value.
#pragma once

#include "daemon/workflow/legs.hpp"
#include "daemon/workflow/plan/unknowns.hpp"

namespace gpu_runner {

struct PlanFrame {
  Frame frame;
  Unknowns unknowns;
};

// As first_frame(), but a required input that is not given is unknown.
[[nodiscard]] Result<PlanFrame> first_plan_frame(const Workflow& workflow,
                                                 const RunRequest& request);

// As enter_call(), but an input that is made of the caller's unknowns is unknown.
[[nodiscard]] Result<PlanFrame> enter_planned_call(const Frame& caller, const Unknowns& unknowns,
                                                   const WorkflowCall& call, const Leg& leg);

}  // namespace gpu_runner
