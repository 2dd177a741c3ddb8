// Locates literal secrets and the matches of secret patterns.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "agent/log/needle_set.hpp"
#include "agent/log/regex.hpp"

namespace gpu_runner {

// One pass finds the short literals. For a long literal or a pattern it finds only a clue, a text
// that each of its hits must hold, and the full search runs only where a clue turned up.
class SecretFinder {
 public:
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  void add_literal(std::string literal);
  [[nodiscard]] Result<> add_pattern(std::string_view pattern);

  // Sorted by their beginning; they may overlap. Valid until the next call.
  [[nodiscard]] const std::vector<Range>& find(std::string_view text);

  [[nodiscard]] std::size_t longest_literal() const { return longest_literal_; }

 private:
  struct FullSearch {
    std::variant<std::string_view, Regex> sought;
    bool due = false;
  };

  int add_search(FullSearch search);
  void take_hit(const NeedleSet::Hit& hit);
  void find_long_literal(std::string_view literal, std::string_view text);
  void find_pattern(const Regex& pattern, std::string_view text);

  // A clue's tag is its position in searches_.
  NeedleSet needles_;
  std::vector<FullSearch> searches_;
  std::vector<int> searches_without_clue_;
  std::set<std::string> long_literals_;
  std::size_t longest_literal_ = 0;

  // Kept between calls for their capacity.
  std::vector<int> due_;
  std::vector<Range> ranges_;
};

}  // namespace gpu_runner
