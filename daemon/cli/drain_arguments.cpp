// Declares `drain` and `resume`.
#include <CLI/CLI.hpp>
#include <memory>

#include "daemon/cli/command_set.hpp"
#include "daemon/cli/drain_commands.hpp"

namespace gpu_runner {

void add_drain_commands(const AddCommand& add_command) {
  const auto options = std::make_shared<DrainOptions>();
  CLI::App& drain = add_command(
      "drain", "Take no new jobs on the node or on some GPUs, and let the others finish",
      "sudo gpu-runner drain --wait --reason 'driver upgrade'\n  sudo gpu-runner drain "
      "0000:4e:00.0",
      [options](const Invocation& invocation) { return drain_command(invocation, *options); });
  drain.add_flag("--wait", options->wait, "Return when the last job there has ended");
  drain.add_option("--reason", options->reason, "Why it is drained")->type_name("TEXT");
  CLI::App& resume = add_command("resume", "End the drain of the node, or of some GPUs",
                                 "sudo gpu-runner resume", [options](const Invocation& invocation) {
                                   return resume_command(invocation, options->gpus);
                                 });
  for (CLI::App* command : {&drain, &resume}) {
    command->add_option("GPU", options->gpus, "Numbers, PCI addresses or ids; none for the node")
        ->type_name("");
  }
}

}  // namespace gpu_runner
