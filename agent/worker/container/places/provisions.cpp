#include "agent/worker/container/places/provisions.hpp"

#include "agent/worker/container/places/layout.hpp"

namespace gpu_runner::container {

void add_common_variables(Request& request) {
  request.environment["GITHUB_ACTIONS"] = "true";
  request.environment.emplace("CI", "true");
}

Result<> equip_for_steps(const JobFacts& facts, Request& request) {
  add_common_variables(request);
  request.labels.set("gpu-runner.gpus", "lease");
  request.environment["HOME"] = container_home;
  const fs::path home = home_of_containers(facts.paths());
  TRY(make_folders(home));
  TRY(facts.tell_docker_the_proxy(home));
  if (path_exists(home / ".gitconfig")) return {};
  // The workspace belongs to the job's user, who need not be the container's.
  return write_file(home / ".gitconfig", "[safe]\n\tdirectory = *\n");
}

Environment step_variables(const JobFacts& facts) {
  Environment variables = facts.host_environment();
  std::erase_if(variables, [](const auto& variable) {
    const std::string& name = variable.first;
    return !name.starts_with("GPU_RUNNER_") && !name.starts_with("ACTIONS_") &&
           name != "DOCKER_BUILDKIT";
  });
  if (!facts.spec().job.origin.ca_pem.empty()) {
    variables["NODE_EXTRA_CA_CERTS"] = facts.host_variable("NODE_EXTRA_CA_CERTS");
  }
  return variables;
}

}  // namespace gpu_runner::container
