#include "agent/worker/steps/docker_action.hpp"

#include "agent/worker/container/containers.hpp"
#include "agent/worker/container/places/layout.hpp"
#include "agent/worker/container/places/provisions.hpp"
#include "agent/worker/container/places/single_run.hpp"
#include "agent/worker/job/shell.hpp"
#include "agent/worker/steps/variables.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using container::Layout;

Result<std::vector<std::string>> arguments_of(const ActionManifest& manifest, const Scope& scope,
                                              const Object& inputs) {
  if (!manifest.args.present()) {
    return split_arguments(replace_all(inputs["args"].string(), "\n", " "));
  }
  TRY_ASSIGN(const Value listed, evaluate(manifest.args, scope));
  std::vector<std::string> arguments;
  for (const auto& argument : listed.array()) {
    arguments.push_back(to_text(argument));
  }
  return arguments;
}

// In the job's paths, and without the entry point.
Result<Command> command_of(StepRun& run, const Object& inputs, const Object& variables) {
  const JobFacts& facts = run.services.facts;
  const ActionManifest& manifest = run.node.action->manifest;
  const Scope scope{Object{{"inputs", inputs}}};
  Command command{.environment = step_environment(facts, container::step_variables(facts),
                                                  run.scope().contexts, variables),
                  .folder = facts.paths().workspace()};
  TRY_ASSIGN(command.arguments, arguments_of(manifest, scope, inputs));
  TRY_ASSIGN(const Object own, evaluate_text_map(manifest.env, scope));
  for (const auto& [name, value] : own) {
    command.environment.emplace(name, value.string());
  }
  return command;
}

}  // namespace

Result<Outcome> run_docker_action(StepRun& run, const Object& inputs, const Object& variables,
                                  std::string entrypoint) {
  const JobFacts& facts = run.services.facts;
  TRY_ASSIGN(const std::string image,
             run.services.action_images.provide(*run.node.action, run.stop_check(), run.log));
  TRY_ASSIGN(Command command, command_of(run, inputs, variables));
  const Layout layout(Layout::Kind::action, facts);
  command = layout.translate(std::move(command));

  container::Request request{.config = {{"Image", image}, {"WorkingDir", command.folder.string()}},
                             .environment = command.environment};
  if (entrypoint.empty()) entrypoint = inputs["entrypoint"].string();
  if (!entrypoint.empty()) request.config.set("Entrypoint", Array{Value(entrypoint)});
  if (!command.arguments.empty()) request.config.set("Cmd", command.arguments);
  const std::string& network = run.services.containers.network();
  if (!network.empty()) request.host.set("NetworkMode", network);
  TRY(container::equip_for_steps(facts, request));
  layout.mount_in(request);

  const StepPaths paths{facts.paths().workspace(),
                        [&](const fs::path& path) { return layout.to_job(path); }};
  const auto program = [&](const OutputSink& output) {
    return container::run_once({facts.engine_socket(), facts.host().stop_grace}, request, run.log,
                               output, run.stop_check());
  };
  TRY_ASSIGN(const int status, run.follow_output(paths, program));
  if (status != 0) return fail("Docker action failed with exit code {}.", status);
  return Outcome::success;
}

}  // namespace gpu_runner
