// The files of page/, which are built into the program.
#pragma once

#include <optional>
#include <string_view>

#include "daemon/app/web/reply.hpp"

namespace gpu_runner::web {

[[nodiscard]] std::optional<Reply> page_file(std::string_view path);

}  // namespace gpu_runner::web
