// The configuration of a session's sshd.
#pragma once

#include <string>

#include "support/files.hpp"

namespace gpu_runner::debug {

// `folder` has host_key, authorized_keys and the worker's socket. `client` is this program.
[[nodiscard]] std::string sshd_config(const fs::path& folder, const std::string& client,
                                      const std::string& container);

}  // namespace gpu_runner::debug
