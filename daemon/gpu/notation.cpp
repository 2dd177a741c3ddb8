#include "daemon/gpu/notation.hpp"

#include <fmt/core.h>

#include "support/text.hpp"

namespace gpu_runner {

std::vector<int> parse_number_ranges(std::string_view text) {
  constexpr int beyond_any_cpu = 1 << 16;
  std::vector<int> numbers;
  for (const auto& range : split(trim(text), ',')) {
    const auto first = parse_integer(range.substr(0, range.find('-')));
    const auto last = parse_integer(range.substr(range.find('-') + 1));
    if (!first || !last || *last >= beyond_any_cpu) continue;
    for (auto number = *first; number <= *last; ++number) {
      numbers.push_back(static_cast<int>(number));
    }
  }
  return numbers;
}

std::string describe_ranges(const std::vector<int>& numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return join(ranges, ",");
}

}  // namespace gpu_runner
