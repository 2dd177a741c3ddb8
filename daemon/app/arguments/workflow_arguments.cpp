// Declares `run`, `plan` and `eval`.
#include <CLI/CLI.hpp>
#include <memory>
#include <string>
#include <vector>

#include "daemon/app/arguments/command_set.hpp"

namespace gpu_runner {
namespace {

void add_repeated(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                  const std::string& type, const std::string& purpose) {
  command.add_option(name, values, purpose)->type_name(type)->allow_extra_args(false);
}

void add_workflow_options(CLI::App& command, WorkflowOptions& options) {
  command.add_option("FILE", options.file, "The workflow")->required()->type_name("");
  command.add_option("--event", options.event, "The event that sets it off (default: push)")
      ->type_name("NAME");
  command.add_option("--payload", options.payload, "The event's JSON")->type_name("FILE");
  add_repeated(command, "--job", options.jobs, "ID", "Only this job and those it needs");
  add_repeated(command, "--matrix", options.matrix, "K=V", "Only the legs with this value");
  add_repeated(command, "--input", options.inputs, "K=V", "An input of the workflow");
  add_repeated(command, "--var", options.vars, "K=V", "A value in the vars context");
  add_repeated(command, "--secret", options.secrets, "K[=V]",
               "A secret; without a value, from the environment");
  add_repeated(command, "--secret-file", options.secret_files, "FILE", "Secrets as K=V lines");
  add_repeated(command, "--map", options.maps, "LABEL=POOL",
               "Send a label to a pool; * is any other label");
  command.add_option("--ca-file", options.ca_file, "Further certificates to trust")
      ->type_name("FILE");
  command.add_option("--artifacts", options.artifacts, "Copy the artifacts to this folder")
      ->type_name("DIR");
  command.add_flag("--dirty", options.dirty, "Build the working tree as it is, not the commit");
  command.add_flag("--debug-on-failure", options.debug_on_failure,
                   "Open a debug session when a step fails");
  add_repeated(command, "--debug-key", options.debug_keys, "FILE.pub",
               "A public key that debug sessions admit");
}

void add_eval(const AddCommand& add_command) {
  const auto expression = std::make_shared<std::string>();
  const auto contexts = std::make_shared<std::string>();
  CLI::App& eval = add_command(
      "eval", "Evaluate an expression", "gpu-runner eval -- \"contains(fromJSON('[1, 2]'), 2)\"",
      [expression, contexts](const Invocation&) { return eval_command(*expression, *contexts); });
  eval.add_option("EXPR", *expression, "The expression, without ${{ }}")->required()->type_name("");
  eval.add_option("--contexts", *contexts, "A JSON object of named contexts")->type_name("FILE");
}

}  // namespace

void add_workflow_commands(const AddCommand& add_command) {
  const auto options = std::make_shared<WorkflowOptions>();
  CLI::App& run =
      add_command("run", "Run a workflow on the repository in the current folder",
                  "gpu-runner run .github/workflows/ci.yml --job test --secret HF_TOKEN",
                  [options](const Invocation& invocation) -> Result<int> {
                    outlive_closed_output();
                    return run_command(invocation, *options);
                  });
  add_workflow_options(run, *options);
  CLI::App& plan = add_command(
      "plan", "Check a workflow and show where each job would run",
      "gpu-runner plan .github/workflows/ci.yml --map '*=cpu'",
      [options](const Invocation& invocation) { return plan_command(invocation, *options); });
  add_workflow_options(plan, *options);
  add_eval(add_command);
}

}  // namespace gpu_runner
