// Finds the fixed text in a regular expression, so that lines without it need not be searched.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner {

// Short texts, of which every match of the valid `pattern` holds at least one. Empty if there are
// none, or if the pattern uses syntax beyond the common.
[[nodiscard]] std::vector<std::string> required_literals(std::string_view pattern);

}  // namespace gpu_runner
