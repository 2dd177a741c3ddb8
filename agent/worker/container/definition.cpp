#include "agent/worker/container/definition.hpp"

#include "agent/engine/pull.hpp"
#include "agent/worker/container/options/flags.hpp"
#include "agent/worker/job/shell.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

Result<> read_list(const Value& definition, const char* key, const Effect& effect,
                   const Surroundings& around, Request& request) {
  for (const auto& item : definition[key].array()) {
    const auto read = effect({to_text(item), around, request});
    if (!read) return fail("{}: {}", key, read.error().message);
  }
  return {};
}

}  // namespace

std::string image_of(const Value& definition) {
  const std::string image = to_text(definition.is_object() ? definition["image"] : definition);
  constexpr std::string_view scheme = "docker://";
  return std::string(trim(image.substr(image.starts_with(scheme) ? scheme.size() : 0)));
}

Result<Request> read_definition(const Value& definition, const JobFacts& facts) {
  const Surroundings around{facts.host_environment(), facts.paths().workspace()};
  Request request;
  request.config.set("Image", image_of(definition));
  TRY(read_list(definition, "ports", add_port, around, request));
  TRY(read_list(definition, "volumes", add_volume, around, request));
  const auto options = read_options(to_text(definition["options"]), around, request);
  if (!options) return fail("options: {}", options.error().message);
  for (const auto& [name, value] : definition["env"].object()) {
    // As with the official runner, an empty one is the runner's own, if that has any.
    const std::string text = to_text(value).empty() ? facts.host_variable(name) : to_text(value);
    if (!text.empty()) request.environment[name] = text;
  }
  if (const std::string entrypoint = to_text(definition["entrypoint"]); !entrypoint.empty()) {
    request.config.set("Entrypoint", Array{Value(entrypoint)});
  }
  if (const auto command = split_arguments(trim(to_text(definition["command"])));
      !command.empty()) {
    request.config.set("Cmd", command);
  }
  return request;
}

WantedImage wanted_image(const std::string& name, const Value& credentials, const JobFacts& facts) {
  const ContainerSettings& setup = facts.host().containers;
  Login login{to_text(credentials["username"]), to_text(credentials["password"])};
  const std::string registry = to_lower(registry_of(name));
  // As with the official runner.
  const bool is_githubs = (registry == "ghcr.io" || registry == "containers.pkg.github.com") &&
                          facts.spec().job.origin.forge.token_opens_githubs_registry &&
                          login.user.empty();
  if (login.password.empty() &&
      (is_githubs || includes_ignoring_case(setup.token_registries, registry))) {
    login = {facts.github()["actor"].string(), facts.github()["token"].string()};
  }
  return {.name = name, .pull = setup.pull, .login = std::move(login)};
}

}  // namespace gpu_runner::container
