// Checks out one repository, be it the step's own or a submodule, from the node's mirror.
#pragma once

#include <functional>

#include "agent/checkout/ref_plan.hpp"

namespace gpu_runner {

// Decides the refs, from the mirror and the details that the store gave with it.
using RefPlanner = std::function<Result<RefPlan>(git_repository* mirror, const Value& details)>;

// Gives the plan that was carried out. A mirror that turns out to be damaged is rebuilt.
[[nodiscard]] Result<RefPlan> check_out_from_mirror(const CheckoutTask& task,
                                                    const CheckoutSettings& settings,
                                                    const RefPlanner& planner);

}  // namespace gpu_runner
