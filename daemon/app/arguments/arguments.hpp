// Reads the command line and runs the command that it names.
#pragma once

#include <string>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner {

// Copies the arguments after the program's name, and overwrites secrets in the originals, which
// any user of the machine can read.
[[nodiscard]] std::vector<std::string> take_arguments(int count, char** values);

// Gives the exit status.
[[nodiscard]] Result<int> run_command_line(std::vector<std::string> arguments);

}  // namespace gpu_runner
