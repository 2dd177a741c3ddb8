// Reads and checks the JSON that defines problem matchers.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/log/regex.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// What a matcher can take from a line.
template <typename T>
struct MatcherFields {
  T file{};
  T line{};
  T column{};
  T severity{};
  T code{};
  T message{};
  T from_path{};
};

struct MatcherPattern {
  Regex regex;
  MatcherFields<std::optional<std::size_t>> groups;
  bool loop = false;
};

struct Matcher {
  std::string owner;
  // For when no pattern gives one.
  std::string severity;
  std::string from_path;
  // Each matches one of several consecutive lines.
  std::vector<MatcherPattern> patterns;
};

// The errors have the official runner's wording.
[[nodiscard]] Result<std::vector<Matcher>> parse_matchers(std::string_view json);

// The owners alone, with no look at the patterns.
[[nodiscard]] Result<std::vector<std::string>> parse_matcher_owners(std::string_view json);

// The empty text means error. Letter case is ignored.
[[nodiscard]] std::optional<Annotation::Level> parse_severity(std::string_view text);

}  // namespace gpu_runner
