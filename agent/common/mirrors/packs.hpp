// The packs of a mirror, and whether they are due to be merged or removed.
#pragma once

#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

constexpr std::size_t most_packs = 16;
constexpr const char* replaced_list = "replaced-packs";

// Without the ending: all, those that a merged one has replaced, and the rest.
[[nodiscard]] std::vector<std::string> pack_names(const fs::path& mirror);
[[nodiscard]] std::vector<std::string> replaced_packs(const fs::path& mirror);
[[nodiscard]] std::vector<std::string> current_packs(const fs::path& mirror);

[[nodiscard]] bool has_too_many_packs(const fs::path& mirror);
[[nodiscard]] bool has_replaced_packs(const fs::path& mirror);

}  // namespace gpu_runner
