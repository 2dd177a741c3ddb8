// A network of one job's own: a loopback, and a way out that does not lead to the host's loopback.
#pragma once

#include "agent/supervisor/network/uplink.hpp"
#include "support/sockets.hpp"

namespace gpu_runner {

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
  std::string resolv_conf_;
  std::string hosts_;
};

// The host name in a private network. The host's own name must go on meaning the host.
[[nodiscard]] std::string private_host_name();

}  // namespace gpu_runner
