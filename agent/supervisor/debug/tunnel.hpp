// The reverse tunnel from a port on the relay's loopback to one on ours, kept by the stock ssh.
#pragma once

#include <optional>

#include "config/settings.hpp"
#include "support/process.hpp"

namespace gpu_runner::debug {

class Tunnel {
 public:
  Tunnel(const DebugSettings& spec, const fs::path& state_folder, int local_port,
         StopCheck should_stop);

  // Finds a free port on the relay.
  [[nodiscard]] Result<> open();
  [[nodiscard]] int port() const { return port_; }
  // The argument of -J.
  [[nodiscard]] std::string jump() const;

  // Call it often. It reconnects, and gives a sentence for the log if something has changed.
  [[nodiscard]] std::string tend();

 private:
  // The error is what ssh said last.
  [[nodiscard]] Result<> connect();
  [[nodiscard]] Result<> await_forwarding() const;
  [[nodiscard]] Command command() const;

  const DebugSettings& spec_;
  fs::path known_hosts_;
  int local_port_;
  StopCheck should_stop_;
  int port_ = 0;
  std::optional<Process> ssh_;
  Fd output_;
  std::chrono::steady_clock::time_point next_try_;
};

}  // namespace gpu_runner::debug
