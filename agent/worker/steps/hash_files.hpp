// The expression function hashFiles().
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "protocol/expression/expression.hpp"
#include "support/process.hpp"

namespace gpu_runner {

// The arguments are glob patterns, after an optional "--follow-symbolic-links". Gives the empty
// text if no file of the workspace matches. `stop` may be empty.
[[nodiscard]] Result<std::string> hash_files(
    const fs::path& workspace, const std::vector<std::string>& arguments,
    const StopCheck& stop = {}, std::chrono::seconds limit = std::chrono::seconds(120));

// For Scope::functions.
[[nodiscard]] ExtraFunction hash_files_function(fs::path workspace, StopCheck stop = {});

}  // namespace gpu_runner
