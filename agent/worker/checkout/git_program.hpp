// The git program in a job, with the job's own settings.
#pragma once

#include <string>
#include <vector>

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

// Runs git in `settings.folder`, with the checkout's token, certificates and SSH key in its
// environment. What it prints goes to the log, and is the result.
[[nodiscard]] Result<std::string> run_git(const CheckoutTask& task,
                                          const CheckoutSettings& settings,
                                          std::vector<std::string> arguments);

// The same, with a few tries after a fault of the network.
[[nodiscard]] Result<std::string> download_with_git(const CheckoutTask& task,
                                                    const CheckoutSettings& settings,
                                                    const std::vector<std::string>& arguments);

// For a short command that talks to no server. It is not logged, and gives its standard output.
[[nodiscard]] Result<std::string> ask_git(const CheckoutTask& task, const fs::path& folder,
                                          std::vector<std::string> arguments,
                                          std::string_view input = {});

[[nodiscard]] Result<> check_not_stopped(const CheckoutTask& task);

}  // namespace gpu_runner
