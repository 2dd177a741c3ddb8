// The SHA-1 with which git ends its indexes and packs. It guards against accidents only.
#pragma once

#include <string>
#include <string_view>

#include "support/files.hpp"

namespace gpu_runner::git {

constexpr std::size_t checksum_size = 20;

void append_checksum(std::string& bytes);
[[nodiscard]] bool ends_with_checksum(std::string_view bytes);

// For a file of any size. False also if it cannot be read.
[[nodiscard]] bool file_ends_with_checksum(const fs::path& path);

}  // namespace gpu_runner::git
