// A stock Docker or Podman, run by the root of a user namespace.
#pragma once

#include <vector>

#include "agent/common/engine/host_engine.hpp"
#include "config/settings.hpp"
#include "support/process.hpp"

namespace gpu_runner::engine {

// Engines write to fixed paths in /run and /etc. This gives the caller's mount namespace such
// folders of its own, with the entries that they had.
[[nodiscard]] Result<> make_room_for_engine();

// With Options::network, Docker needs it for a container on the host's network.
constexpr const char* host_network_runtime = "host-network";

// One for each mount namespace. Its processes end with the caller's pid namespace at the latest.
class Instance {
 public:
  enum class Purpose { images, containers };

  struct Options {
    Program program;
    Purpose purpose = Purpose::images;
    // It gets the folders `data`, which is the engine's root, and `tmp`, and the file `log`.
    fs::path folder;
    // From proxy_variables().
    Environment proxy;
    // Trusted beside the system's.
    std::string ca_pem;
    // The network namespace for its bridges and pulls, if that is not the caller's.
    int network = -1;
  };

  explicit Instance(Options options) : options_(std::move(options)) {}

  [[nodiscard]] fs::path data() const { return options_.folder / "data"; }
  [[nodiscard]] static fs::path socket();
  // The folder of the OCI hooks that Podman calls.
  [[nodiscard]] static fs::path hooks();
  // Where it starts containers that ask for the host's network in the caller's.
  [[nodiscard]] fs::path socket_in_callers_network() const;

  // Returns once it answers. Does nothing if it is running.
  [[nodiscard]] Result<> start();
  [[nodiscard]] bool is_running() const;
  // Its containers go on.
  void stop();

 private:
  [[nodiscard]] Result<> start_docker();
  [[nodiscard]] Result<> start_podman();
  [[nodiscard]] Result<Process> launch(std::vector<std::string> arguments, const fs::path& socket,
                                       int network) const;

  Options options_;
  std::optional<Process> containerd_;
  std::vector<Process> servers_;
};

}  // namespace gpu_runner::engine
