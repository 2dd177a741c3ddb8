// The ways in which tools encode a secret before they print it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner {

// `secret` itself and its encodings, each once and none empty.
[[nodiscard]] std::vector<std::string> secret_forms(std::string_view secret);

}  // namespace gpu_runner
