// The commands of a shell script, as far as they can be told without running it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner {

struct ShellCommand {
  // The signs since the last command, such as "||(", and then words such as `then` and `!`.
  std::string operators;
  std::vector<std::string> leaders;
  // NAME=VALUE, before the program.
  std::vector<std::string> assignments;
  // From the program on, past words such as `then` and `sudo`. Quotes are gone and variables are
  // as written. A redirection is the word ">" or "<" and then its file.
  std::vector<std::string> words;
  bool has_sudo = false;
};

// It passes over comments and here-documents, and never fails.
[[nodiscard]] std::vector<ShellCommand> read_script(std::string_view script);

// `patterns` are the shell's, with spaces between them.
[[nodiscard]] bool matches_any(std::string_view patterns, const std::string& word);
[[nodiscard]] bool has_word(const std::vector<std::string>& words, std::string_view patterns);

}  // namespace gpu_runner
