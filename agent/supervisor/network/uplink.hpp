// The way out of a private network: slirp4netns, which turns its packets into the host's sockets.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

constexpr const char* uplink_device = "eth0";
// From the block for benchmarks, so that the job's network hides no real one.
constexpr std::string_view private_subnet = "198.19.254.0/24";
constexpr std::string_view private_name_server = "198.19.254.3";
constexpr const char* private_address6 = "fd00::100";
constexpr const char* private_gateway6 = "fe80::2";
constexpr std::string_view private_name_server6 = "fd00::3";

// The program, or why this process cannot run it.
[[nodiscard]] Result<fs::path> find_uplink_program();

struct UplinkOptions {
  bool ipv6 = false;
  // A resolv.conf with the servers that the two private name servers stand for.
  std::string name_servers;
};

// It lasts for as long as a process has this.
class Uplink {
 public:
  // Returns at once, so that the rest of the job's set-up goes on meanwhile.
  [[nodiscard]] static Result<Uplink> start(const Fd& network, const UplinkOptions& options);

  [[nodiscard]] Result<> wait_until_up() const;

 private:
  Uplink() = default;

  Fd process_;
  Fd ready_;
  Fd errors_;
  Fd lifeline_;
};

}  // namespace gpu_runner
