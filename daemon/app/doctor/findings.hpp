// What `doctor` looks at on the node. Each function blocks, and changes nothing that lasts.
#pragma once

#include <string>
#include <vector>

#include "daemon/forge/registration.hpp"
#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

struct Settings;

namespace doctor {

struct Finding {
  enum class Level {
    ok,
    warning,  // some jobs or features will not work
    problem,  // the node will not do its work
  };

  std::string topic;
  Level level = Level::ok;
  // Unless it is ok, this ends with the remedy.
  std::string detail;
};

using Findings = std::vector<Finding>;

// Drivers, device nodes, quarantines, drains, and whether the pools fit.
[[nodiscard]] Findings check_gpus(const Machine& machine, const Settings& settings,
                                  const fs::path& state_folder);
// The sandbox and cgroups, the disk and the clock.
[[nodiscard]] Findings check_host(const Settings& settings, const fs::path& state_folder);
// git, ccache, node, sshd and the container engine.
[[nodiscard]] Findings check_programs(const Settings& settings);
// Whether a Gitea or Forgejo answers, and agrees on the time. It is sent no credential.
[[nodiscard]] Findings check_gitea(const Registration& registration);

}  // namespace doctor
}  // namespace gpu_runner
