// Declares `status`, `history` and `web`.
#include <CLI/CLI.hpp>
#include <memory>

#include "daemon/cli/command_set.hpp"
#include "daemon/cli/view_commands.hpp"

namespace gpu_runner {
namespace {

void add_status(const AddCommand& add_command) {
  const auto watch = std::make_shared<bool>(false);
  add_command("status", "Show what the daemon is doing", "sudo gpu-runner status --watch",
              [watch](const Invocation& invocation) {
                return *watch ? watch_command(invocation) : status_command(invocation);
              })
      .add_flag("-w,--watch", *watch, "Show it anew every two seconds");
}

void add_history(const AddCommand& add_command) {
  const auto options = std::make_shared<HistoryOptions>();
  CLI::App& command = add_command(
      "history", "List ended jobs with their verdicts, and GPU-hours by repository",
      "sudo gpu-runner history --since 7d --result failure",
      [options](const Invocation& invocation) { return history_command(invocation, *options); });
  const auto add = [&](const char* name, auto& value, const char* type, const char* purpose) {
    return command.add_option(name, value, purpose)->type_name(type);
  };
  history::Filter& filter = options->filter;
  add("--since", options->since, "WHEN", "Ended within this time, such as 7d, or since this date");
  add("--repository", filter.repository, "TEXT", "The repository's name holds this");
  add("--name", filter.name, "TEXT", "The job's name holds this");
  add("--pool", filter.pool, "NAME", "Ran in this pool");
  add("--gpu", filter.gpu, "ID", "Had the GPU with this PCI address or id");
  add("--result", filter.result, "RESULT", "success, failure or cancelled")
      ->check(CLI::IsMember({"success", "failure", "cancelled"}).description(""));
  add("--verdict", filter.verdict, "KIND", "Failed with this verdict, such as gpu_fault")
      ->check(CLI::IsMember({"job", "out_of_memory", "disk_full", "timeout", "gpu_fault", "runner"})
                  .description(""));
  add("--limit", filter.limit, "N", "List this many (default: 20); the sums cover all")
      ->check(CLI::Range(0, 1'000'000).description(""));
}

}  // namespace

void add_view_commands(const AddCommand& add_command) {
  add_status(add_command);
  add_history(add_command);
  add_command("web", "Print the link that opens the daemon's web page", "sudo gpu-runner web",
              web_command);
}

}  // namespace gpu_runner
