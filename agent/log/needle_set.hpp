// Finds any number of short texts in one pass, and takes new ones at any time without a rebuild.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner {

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

}  // namespace gpu_runner
