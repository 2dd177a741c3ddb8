#include "daemon/workflow/plan/frames.hpp"

#include "protocol/workflow/inputs.hpp"

namespace gpu_runner {
namespace {

// A stand-in for the workflow that declares the same inputs and requires none.
Workflow lenient(const Workflow& workflow) {
  Workflow result{.file = workflow.file,
                  .events = workflow.events,
                  .dispatch_inputs = workflow.dispatch_inputs,
                  .call_inputs = workflow.call_inputs};
  for (auto* inputs : {&result.dispatch_inputs, &result.call_inputs}) {
    for (auto& input : *inputs) {
      input.required = false;
    }
  }
  return result;
}

}  // namespace

Result<PlanFrame> first_plan_frame(const Workflow& workflow, const RunRequest& request) {
  const Workflow stand_in = lenient(workflow);
  PlanFrame result;
  TRY_ASSIGN(result.frame, first_frame(stand_in, request));
  result.frame.workflow = &workflow;
  const InputSource source = input_source(workflow, request);
  if (source == InputSource::none) return result;
  for (const auto& input :
       source == InputSource::call ? workflow.call_inputs : workflow.dispatch_inputs) {
    const bool has_value = input.default_value.present() || request.inputs.find(input.name);
    if (has_value || !input.required) continue;
    result.unknowns.add({"inputs", input.name});
    result.unknowns.add({"github", "event", "inputs", input.name});
  }
  return result;
}

Result<PlanFrame> enter_planned_call(const Frame& caller, const Unknowns& unknowns,
                                     const WorkflowCall& call, const Leg& leg) {
  PlanFrame result{.frame = called_frame(caller, *call.workflow, leg.id, leg.name)};
  Object given;
  for (const auto& [key, value] : call.with.entries) {
    const std::string name = to_text(key.value);
    const auto evaluated = evaluate(value, leg.scope);
    if (evaluated && !unknowns.read_by(value, leg.scope)) {
      given.set(name, *evaluated);
    } else {
      result.unknowns.add({"inputs", name});
    }
  }
  TRY_ASSIGN(result.frame.inputs,
             call_inputs(lenient(*call.workflow), given, workflow_scope(caller)));
  return result;
}

}  // namespace gpu_runner
