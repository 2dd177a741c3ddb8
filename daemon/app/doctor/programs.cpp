// What `doctor` finds of the programs that jobs need.
#include <unistd.h>

#include <algorithm>

#include "agent/common/engine/client.hpp"
#include "agent/common/engine/host_engine.hpp"
#include "agent/engine/instance.hpp"
#include "config/settings.hpp"
#include "daemon/app/doctor/findings.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner::doctor {
namespace {

using enum Finding::Level;

constexpr std::chrono::seconds patience{20};

struct Needed {
  std::string name;
  std::string version_option;
  // What follows from its absence, and the remedy.
  std::string advice;
};

Finding check_program(const Needed& needed, const std::string& search_path) {
  const std::string topic = fs::path(needed.name).filename();
  const auto program = find_program(needed.name, search_path);
  if (!program) return {topic, warning, fmt::format("not found, so {}", needed.advice)};
  const auto output = run_program({{*program, needed.version_option}}, patience);
  if (!output || output->status == 127) {
    return {topic, warning,
            fmt::format("{} does not run, so {}", program->string(), needed.advice)};
  }
  // Some say it on standard error, and an older sshd only within its complaint about the option.
  for (const auto& line : split(output->out + output->err, '\n')) {
    if (line.find_first_of("0123456789") != std::string::npos) return {topic, ok, line};
  }
  return {topic, ok, *program};
}

Finding check_engine(const Settings& settings) {
  if (::geteuid() == 0 && settings.sandbox.isolation != Isolation::none) {
    const auto program = engine::find_engine(settings.containers.engine);
    if (!program)
      return {"engine", warning, "container jobs fail, because " + program.error().message};
    Finding found =
        check_program({program->path, "--version", "container jobs fail; install it again"}, "");
    found.topic = "engine";
    return found;
  }
  const fs::path socket = engine::find_host_socket();
  if (socket.empty()) {
    return {"engine", warning,
            "without a sandbox, container jobs need the host's; start the engine, or "
            "set DOCKER_HOST to a unix:// socket that this user can open"};
  }
  const auto version =
      container::Client::brief(socket).until(container::Clock::now() + patience).get("/version");
  if (!version) {
    return {"engine", warning,
            fmt::format("{} does not answer ({}); start the engine, or correct DOCKER_HOST",
                        socket.string(), version.error().message)};
  }
  return {"engine", ok, fmt::format("{} at {}", (*version)["Version"].string(), socket.string())};
}

bool lacks_nvidia_toolkit(const Settings& settings) {
  const auto is_installed = [](const char* name) {
    return find_program(name, engine::engine_search_path()).has_value();
  };
  return path_exists("/dev/nvidiactl") && engine::find_engine(settings.containers.engine) &&
         !is_installed("nvidia-container-runtime-hook") && !is_installed("nvidia-ctk") &&
         list_folder("/etc/cdi").empty();
}

bool has_idle_setting(const PoolSettings& pool) {
  const auto& policy = pool.container_policy;
  const auto is_idle = [](const std::string& name) { return name != "network"; };
  return policy.privileged || !policy.capabilities.empty() ||
         std::ranges::any_of(policy.namespaces, is_idle);
}

}  // namespace

Findings check_programs(const Settings& settings) {
  const std::string path =
      settings.job.path.empty() ? environment_variable("PATH") : settings.job.path;
  const std::string& node = settings.actions.node24;
  Findings findings{
      check_program({"git", "--version", "every checkout fails; install git"}, path),
      check_program({node.empty() ? "node" : node, "--version",
                     "JavaScript actions need actions.node_mirror to be reachable; install "
                     "Node.js, or set actions.node24"},
                    path),
      check_program({"sshd", "-V", "there are no debug sessions; install openssh-server"},
                    path + ":/usr/sbin")};
  if (settings.ccache.enabled) {
    findings.push_back(
        check_program({"ccache", "--version", "builds start from nothing; install ccache"}, path));
  }
  findings.push_back(check_engine(settings));
  if (lacks_nvidia_toolkit(settings)) {
    findings.push_back(
        {"containers", warning, "none can have an NVIDIA GPU; install NVIDIA's container toolkit"});
  }
  if (has_idle_setting(settings.pool_defaults) ||
      std::ranges::any_of(settings.pools, has_idle_setting) ||
      std::ranges::any_of(settings.pool_overrides, has_idle_setting)) {
    findings.push_back(
        {"containers", warning,
         "container_privileged, container_capabilities and all container_namespaces but "
         "\"network\" have no effect, as every container may have these of its job; remove them"});
  }
  return findings;
}

}  // namespace gpu_runner::doctor
