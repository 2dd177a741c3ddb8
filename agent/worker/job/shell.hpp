// From a step's `shell` to the script file and command line that run it. Touches no file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner {

struct Shell {
  // As written; the caller looks it up.
  std::string program;
  // A .NET format string in which {0} is the script. The log shows it after the program's path.
  std::string argument_template;
  // Of the script file, with its dot, or empty.
  std::string extension;
};

// What a step without `shell` gets: bash on a host that has it, else sh.
enum class DefaultShell { bash, sh };

[[nodiscard]] Result<Shell> parse_shell(std::string_view shell, DefaultShell fallback);

// The content of the script file.
[[nodiscard]] std::string wrap_script(const Shell& shell, std::string_view script);

// The arguments after the program. The path is never split, whatever it holds.
[[nodiscard]] Result<std::vector<std::string>> shell_arguments(const Shell& shell,
                                                               std::string_view script_path);

// Windows rules: blanks separate, only double quotes group, and a backslash is special only before
// a double quote.
[[nodiscard]] std::vector<std::string> split_arguments(std::string_view text);

}  // namespace gpu_runner
