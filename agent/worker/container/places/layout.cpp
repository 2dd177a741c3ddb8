#include "agent/worker/container/places/layout.hpp"

#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "support/text.hpp"

namespace gpu_runner::container {

namespace {

constexpr const char* workflow_folder = "/github/workflow";

// The one with the kept caches lies elsewhere, so that the temporary folder has no mount in it.
Result<> make_home(const JobPaths& paths) {
  const fs::path home = home_of_containers(paths);
  if (paths.container_home().empty() || path_exists(home)) return make_folders(home);
  TRY(make_folders(home.parent_path()));
  if (::symlink(paths.container_home().c_str(), home.c_str()) == 0) return {};
  return fail_errno("cannot create {}", home.string());
}

}  // namespace

void add_common_variables(Request& request) {
  request.environment["GITHUB_ACTIONS"] = "true";
  request.environment.emplace("CI", "true");
}

Result<> equip_for_steps(const JobFacts& facts, Request& request) {
  add_common_variables(request);
  put(request.config, "Labels", "gpu-runner.gpus", "lease");
  request.environment["HOME"] = container_home;
  const fs::path home = home_of_containers(facts.paths());
  TRY(make_home(facts.paths()));
  request.environment.merge(facts.cache_variables());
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

fs::path home_of_containers(const JobPaths& paths) {
  return paths.temp() / "_github_home";
}

Layout::Layout(Kind kind, const JobFacts& facts) {
  const HostSpec& spec = facts.host();
  const JobPaths& paths = facts.paths();
  binds_ = {{home_of_containers(paths), std::string(container_home)},
            {paths.temp() / "_github_workflow", workflow_folder}};
  if (kind == Kind::job) {
    binds_.push_back({paths.work(), "/__w", paths.view().work_options});
    binds_.push_back({paths.tool_cache(), "/__t"});
  } else {
    binds_.push_back({paths.workspace(), "/github/workspace"});
    binds_.push_back({paths.temp() / "_runner_file_commands", "/github/file_commands"});
    binds_.push_back({paths.temp(), "/github/runner_temp"});
  }
  binds_.push_back({paths.work(), paths.work(), paths.view().work_options});
  binds_.push_back({facts.engine_socket(), "/var/run/docker.sock"});
  add_provided(spec, paths);
}

void Layout::add_provided(const HostSpec& spec, const JobPaths& paths) {
  const auto add = [&](const std::string& path, const std::string& options) {
    binds_.push_back({path, path, options});
  };
  if (make_folders(paths.view().store)) add(paths.view().store, paths.view().store_options);
  for (const auto& folder : {paths.tool_cache(), paths.ccache(), paths.compilers()}) {
    add(folder, "");
  }
  if (!paths.container_home().empty()) add(paths.container_home(), "");
  for (const auto& folder : paths.borrowed_ccaches()) {
    add(folder, "ro");
  }
  std::ranges::move(binds_of_pool(spec), std::back_inserter(binds_));
}

std::vector<Layout::Bind> Layout::binds_of_pool(const HostSpec& spec) {
  std::vector<Bind> binds;
  binds.reserve(spec.sandbox.confinement.files.size() + spec.features.volumes.size());
  for (const auto& file : spec.sandbox.confinement.files) {
    binds.push_back({file.first, file.first, "ro"});
  }
  for (const auto& volume : spec.features.volumes) {
    binds.push_back({volume.path, volume.path, volume.writable ? "" : "ro"});
  }
  return binds;
}

// The runner gives no service that folder.
bool Layout::is_for_steps(const Object& host) {
  return std::ranges::any_of(host["Binds"].strings(), [](const std::string& bind) {
    return split(bind + ":", ':')[1] == workflow_folder;
  });
}

void Layout::mount_rest_in(Object& host, const HostSpec& spec, const JobPaths& paths) {
  add_bind(host, paths.work(), paths.work(), paths.view().work_options);
  for (const auto& [job, inside, options] : binds_of_pool(spec)) {
    add_bind(host, job, inside, options);
  }
}

void Layout::mount_in(Request& request) const {
  for (const auto& [job, inside, options] : binds_) {
    add_bind(request.host, job, inside, options);
  }
}

std::optional<fs::path> Layout::to_container(const fs::path& path) const {
  return rewrite(path.string(), &Bind::job, &Bind::inside);
}

std::optional<fs::path> Layout::to_job(const fs::path& path) const {
  return rewrite(path.lexically_normal().string(), &Bind::inside, &Bind::job);
}

Command Layout::translate(Command command) const {
  const auto translated = [&](const std::string& text) {
    return rewrite(text, &Bind::job, &Bind::inside).value_or(text);
  };
  for (auto& argument : command.arguments) {
    argument = translated(argument);
  }
  for (auto& variable : command.environment) {
    variable.second = translated(variable.second);
  }
  command.folder = translated(command.folder);
  return command;
}

std::optional<std::string> Layout::rewrite(std::string_view text, std::string Bind::* from,
                                           std::string Bind::* to) const {
  for (const auto& bind : binds_) {
    if ((bind.*from).empty() || !text.starts_with(bind.*from)) continue;
    const std::string_view rest = text.substr((bind.*from).size());
    if (rest.empty() || rest.front() == '/') return bind.*to + std::string(rest);
  }
  return std::nullopt;
}

}  // namespace gpu_runner::container
