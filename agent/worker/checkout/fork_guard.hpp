// Keeps a fork's code out of the workflows that run with the base repository's secrets.
#pragma once

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

// Fails if the event is pull_request_target, or a workflow_run that a pull request set off, the
// pull request comes from a fork, and `settings` name that fork, a pull request ref, or the pull
// request's head or merge commit.
[[nodiscard]] Result<> refuse_code_from_fork(const Value& github, const CheckoutSettings& settings);

}  // namespace gpu_runner
