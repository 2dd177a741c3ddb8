// Regular expressions as .NET writes them, run by PCRE2 with a bound on time.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace gpu_runner {

// Remembers its last match, so it is for one thread at a time, also where it is const.
class Regex {
 public:
  // The error does not quote the pattern.
  [[nodiscard]] static Result<Regex> compile(std::string_view pattern);
  Regex(Regex&& other) noexcept;
  Regex& operator=(Regex&& other) noexcept;
  ~Regex();

  // `gave_up` after `limit` of processor time, or when out of stack.
  enum class Search { found, absent, gave_up };
  [[nodiscard]] Search search(std::string_view text, std::size_t from = 0,
                              std::chrono::milliseconds limit = std::chrono::seconds(1)) const;

  // A part of the text that was last searched with success. Group 0 is the whole match.
  [[nodiscard]] std::string_view group(std::size_t number) const;
  // Not counting group 0.
  [[nodiscard]] std::size_t group_count() const;

 private:
  struct Engine;

  explicit Regex(std::unique_ptr<Engine> engine);

  std::unique_ptr<Engine> engine_;
};

// Finds the fixed text in a regular expression, so that lines without it need not be searched.

// Short texts, of which every match of the valid `pattern` holds at least one. Empty if there are
// none, or if the pattern uses syntax beyond the common.
[[nodiscard]] std::vector<std::string> required_literals(std::string_view pattern);

}  // namespace gpu_runner
