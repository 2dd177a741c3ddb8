// How lists of CPUs and NUMA nodes are written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner {

// The kernel's form, "0-3,8". What is not a number or a range is passed over.
[[nodiscard]] std::vector<int> parse_number_ranges(std::string_view text);
// `numbers` are ascending.
[[nodiscard]] std::string describe_ranges(const std::vector<int>& numbers);

}  // namespace gpu_runner
