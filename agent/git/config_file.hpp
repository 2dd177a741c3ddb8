// Edits a configuration file of git.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::git {

// Keys as `git config` takes them, with their values.
using ConfigValues = std::vector<std::pair<std::string, std::string>>;

// Replaces the keys' values. A missing file is made with `mode`.
[[nodiscard]] Result<> set_config(const fs::path& file, const ConfigValues& values,
                                  mode_t mode = 0644);

// Removes the values of `key` that match a regular expression. There need be none, and no file.
[[nodiscard]] Result<> unset_config(const fs::path& file, const std::string& key,
                                    const char* pattern = ".*");

}  // namespace gpu_runner::git
