// The compilers and launchers of an image that has ccache.
#pragma once

#include "agent/ccache/shims.hpp"
#include "agent/container/api/client.hpp"

namespace gpu_runner::container {

// What find_local_toolchain() is for the node.
[[nodiscard]] Result<Toolchain> find_toolchain(const Client& client, const std::string& container,
                                               const std::string& search_path,
                                               const std::vector<std::string>& compilers);

}  // namespace gpu_runner::container
