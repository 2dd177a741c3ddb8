// The daemon's control socket, STATE/control. A request and its reply are one JSON message each.
#pragma once

#include <chrono>

#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// For the process that holds the daemon's lock. Only the daemon's own user and root can connect.
[[nodiscard]] Result<Fd> listen_for_control(const fs::path& state_folder);

[[nodiscard]] bool is_daemon_running(const fs::path& state_folder);

// Blocks for the reply. A reply with the key "error" becomes an error.
[[nodiscard]] Result<Value> ask_daemon(const fs::path& state_folder, const Value& request,
                                       std::chrono::seconds limit = std::chrono::seconds(30));

}  // namespace gpu_runner
