// Checks out one repository, be it the step's own or a submodule: from the node's mirror where that
// gives the same result, and else with the git commands of the real action.
#pragma once

#include "agent/worker/checkout/fetch.hpp"
#include "agent/worker/checkout/job_settings.hpp"

namespace gpu_runner {

// Why no delivery from a mirror can serve this checkout; empty if one can.
[[nodiscard]] std::string why_git_fetches(const CheckoutSettings& settings,
                                          const JobGitSettings& own);

// Whether git, with the job's own settings, may get in where the mirror's fetch gave `error`.
[[nodiscard]] bool may_git_succeed(const CheckoutTask& task, const CheckoutSettings& settings,
                                   const JobGitSettings& own, const Error& error);

// A mirror that turns out to be damaged is rebuilt.
[[nodiscard]] Result<Target> check_out_repository(const CheckoutTask& task,
                                                  const CheckoutSettings& settings,
                                                  const JobGitSettings& own);

}  // namespace gpu_runner
