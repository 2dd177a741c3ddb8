// The way out of a private network: slirp4netns, which turns its packets into the host's sockets.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

constexpr const char* uplink_device = "eth0";
// From the block for benchmarks, so that the job's network hides no real one.
constexpr std::string_view private_subnet = "198.19.254.0/24";
// slirp4netns chooses these two.
constexpr std::string_view private_address = "198.19.254.100";
constexpr std::string_view private_name_server = "198.19.254.3";

// The program, or why this host cannot run it.
[[nodiscard]] Result<fs::path> find_uplink_program();

// Returns once the network is up. It lasts until the result is closed.
[[nodiscard]] Result<Fd> start_uplink(const Fd& network);

}  // namespace gpu_runner
