// Locates literal secrets and the matches of secret patterns.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "agent/log/regex.hpp"

namespace gpu_runner {

// Finds any number of short texts in one pass, and takes new ones at any time without a rebuild.

// Two filters on a needle's first bytes rule out nearly every position of a text; the few that
// remain are looked up among the sorted needles. Unlike an automaton's steps, the tests at
// neighbouring positions do not wait for each other, and a needle costs little more than its bytes.
class NeedleSet {
 public:
  // It bounds the work at one position.
  static constexpr std::size_t longest_needle = 256;

  struct Hit {
    std::size_t begin = 0;
    std::size_t end = 0;
    int tag = 0;
  };

  NeedleSet();

  // `needle` is not empty, and may have several tags.
  void add(std::string_view needle, int tag);

  // Reports every hit, from left to right, and the longer first.
  void find(std::string_view text, const std::function<void(const Hit&)>& report) const;

 private:
  [[nodiscard]] bool may_start_needle(std::string_view text, unsigned head_sizes) const;
  void look_up(std::string_view text, std::size_t position,
               const std::function<void(const Hit&)>& report) const;

  // By a hash of three bytes: bit N is set if such a needle has a head of N + 1 bytes. A head is
  // the first eight bytes, or all of a shorter needle.
  std::vector<std::uint8_t> head_sizes_;
  // By a hash of the head.
  std::vector<bool> heads_;
  std::map<std::string, std::vector<int>, std::less<>> tags_;
};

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
