// git's index for a warm tree. libgit2 takes longer to make one than all the rest of a checkout.
#pragma once

#include <string>

#include "agent/common/mirrors/manifest.hpp"

namespace gpu_runner::warm {

// Version 2 with the cache of trees. It holds each file's stamp, so `git status` reads no file.
[[nodiscard]] std::string encode_index(const Manifest& manifest);

}  // namespace gpu_runner::warm
