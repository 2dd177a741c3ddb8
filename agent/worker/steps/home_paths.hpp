// Follows the variables and `cd` of a job's scripts, as far as they lead into the home.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "protocol/workflow/script.hpp"
#include "support/files.hpp"

namespace gpu_runner {

class HomePaths {
 public:
  using Words = std::vector<std::string>;

  // What the word may stand for, below the home.
  [[nodiscard]] Words of(const std::string& word) const;

  void begin_step() { folders_.assign(1, ""); }
  // Before and after its words are looked at.
  void enter(const ShellCommand& command);
  void follow(const ShellCommand& command);

 private:
  // A variable or a list in braces: where it is in a text, and its values.
  struct Choice {
    std::size_t start = 0;
    std::size_t after = 0;
    Words values;
  };

  void assign(const std::string& text);
  [[nodiscard]] Choice first_choice(const std::string& text) const;
  // Without those that have an unknown part.
  [[nodiscard]] Words expand(const std::string& word) const;

  std::map<std::string, Words> variables_{{"HOME", {"/home/runner"}}};
  // The current one of each subshell; empty where it is not known.
  std::vector<fs::path> folders_;
};

}  // namespace gpu_runner
