// The git program where no job's settings count, and reading what it prints.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/process.hpp"

namespace gpu_runner::git {

// Where git is looked for if the environment has no PATH.
constexpr const char* usual_path = "/usr/local/bin:/usr/bin:/bin";

// git in the bare repository `folder`, with no configuration from the machine or the user.
[[nodiscard]] Command git_command(const fs::path& folder, std::vector<std::string> arguments);

// Gives git a setting in its environment, which other users cannot read as they can a command line.
void add_setting(Environment& environment, const std::string& key, const std::string& value);

// Runs a git command that talks to no server, and gives its standard output. If it fails, the error
// holds its complaint.
[[nodiscard]] Result<std::string> output_of(const Command& command, std::string_view input = {});

}  // namespace gpu_runner::git
