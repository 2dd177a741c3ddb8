// What the commands that change registrations share, and their parts for GitHub.
#pragma once

#include <string>

#include "daemon/app/commands.hpp"
#include "daemon/forge/registration.hpp"
#include "protocol/http/client.hpp"

namespace gpu_runner {

// The stored registration of the same URL and name.
[[nodiscard]] Result<std::optional<Registration>> find_registration(const fs::path& state_folder,
                                                                    const Registration& wanted);

// Both are called under the registrations' lock, and give what the operator is told.
Task<Result<std::string>> register_with_github(const Invocation& invocation,
                                               const RegisterOptions& options, HttpClient http,
                                               Registration& registration);
Task<Result<std::string>> leave_github(const Invocation& invocation,
                                       const UnregisterOptions& options,
                                       const Registration& registration);

}  // namespace gpu_runner
