// The node in one line, for `systemctl status`.
#pragma once

#include <string>

#include "protocol/value/value.hpp"

namespace gpu_runner::service {

// `node` is the document of `status --json`. The line holds no text from a job or a forge.
[[nodiscard]] std::string status_line(const Value& node);

}  // namespace gpu_runner::service
