// Amounts of memory and disk, for people.
#pragma once

#include <cstdint>
#include <string>

namespace gpu_runner {

// "512 B", "1.5 MiB", "80 GiB".
[[nodiscard]] std::string describe_size(std::uint64_t bytes);

}  // namespace gpu_runner
