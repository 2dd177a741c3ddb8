// Counts a job's cache hits and misses from what its log says.
#pragma once

#include <array>
#include <string_view>

#include "protocol/journal/journal.hpp"

namespace gpu_runner::history {

inline constexpr std::array<std::string_view, 3> cache_names{"ccache", "checkout", "actions"};

// {NAME: {hits, misses}} for the caches that it used, and `passed_by` if ccache did that. Of a long
// log only the start and the end are read, where caches are restored and ccache is summed up.
// Blocks.
[[nodiscard]] Object count_cache_use(const fs::path& journal);

}  // namespace gpu_runner::history
