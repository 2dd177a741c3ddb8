// A network of one job's own: a loopback, and a way out that does not lead to the host's loopback.
#pragma once

#include "support/sockets.hpp"

namespace gpu_runner {

class PrivateNetwork {
 public:
  // For a process without threads that adopts orphans.
  [[nodiscard]] static Result<PrivateNetwork> make();

  // On its loopback. Port 0 takes a free one.
  [[nodiscard]] Result<LoopbackListener> listen(int port) const;

  // Moves this process there, under a host name of its own.
  [[nodiscard]] Result<> enter() const;

 private:
  PrivateNetwork() = default;

  Fd host_;
  Fd own_;
  Fd uplink_;
};

// The host's /etc/resolv.conf and /etc/hosts, as a process needs them that has entered one.
[[nodiscard]] std::string private_resolv_conf(std::string_view host_file);
[[nodiscard]] std::string private_hosts(std::string_view host_file);

}  // namespace gpu_runner
