// A network of one job's own: a loopback, and a way out that does not lead to the host's loopback.
#pragma once

#include "support/files.hpp"
#include "support/sockets.hpp"

namespace gpu_runner {

// The way out of a private network: slirp4netns, which turns its packets into the host's sockets.

// The program, or why this process cannot run it.
[[nodiscard]] Result<fs::path> find_uplink_program();

// Only then may a job have power over its private network, as its container engine needs.
[[nodiscard]] bool can_filter_uplink();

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

  // Says whether its device has the filter that closes the host's loopback.
  [[nodiscard]] Result<bool> wait_until_up() const;

 private:
  Uplink() = default;

  Fd process_;
  Fd ready_;
  Fd errors_;
  Fd lifeline_;
};

class PrivateNetwork {
 public:
  // In the new network namespace `given`, or else in one that it makes.
  [[nodiscard]] static Result<PrivateNetwork> make(const Fd& given);

  // On its loopback. Port 0 takes a free one.
  [[nodiscard]] Result<LoopbackListener> listen(int port, const std::string& address) const;

  // What /etc/resolv.conf and /etc/hosts must say there.
  [[nodiscard]] const std::string& resolv_conf() const { return resolv_conf_; }
  [[nodiscard]] const std::string& hosts() const { return hosts_; }

  // Moves this process there, once the way out is up. It must have a mount namespace of its own.
  [[nodiscard]] Result<> enter() const;
  // For a thread that is there: waits until the way out is up.
  [[nodiscard]] Result<> connect() const;

 private:
  PrivateNetwork(Fd own, Uplink uplink) : own_(std::move(own)), uplink_(std::move(uplink)) {}

  Fd own_;
  Uplink uplink_;
  bool ipv6_ = false;
  bool may_change_routes_ = false;
  std::string resolv_conf_;
  std::string hosts_;
};

// The host name in a private network. The host's own name must go on meaning the host.
[[nodiscard]] std::string private_host_name();

}  // namespace gpu_runner
