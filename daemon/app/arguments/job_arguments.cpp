// Declares `status`, `history`, `web`, `logs`, `attach` and `cancel`.
#include <CLI/CLI.hpp>
#include <memory>
#include <string>
#include <vector>

#include "daemon/app/arguments/command_set.hpp"
#include "daemon/app/commands.hpp"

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

void add_logs(const AddCommand& add_command) {
  const auto job = std::make_shared<std::string>();
  const auto follow = std::make_shared<bool>(false);
  CLI::App& logs = add_command("logs", "Print a job's log", "sudo gpu-runner logs -f 42",
                               [job, follow](const Invocation& invocation) {
                                 return logs_command(invocation, *job, *follow);
                               });
  logs.add_option("JOB", *job, "Its id, or its name")->required()->type_name("");
  logs.add_flag("-f,--follow", *follow, "Go on until the job ends");
}

void add_attach(const AddCommand& add_command) {
  const auto job = std::make_shared<std::string>();
  const auto words = std::make_shared<std::vector<std::string>>();
  CLI::App& attach =
      add_command("attach", "Open a shell in a running or parked job", "sudo gpu-runner attach 42",
                  [job, words](const Invocation& invocation) {
                    return attach_command(invocation, *job, *words);
                  });
  attach.add_option("JOB", *job, "Its id, or its name")->required()->type_name("");
  attach.add_option("COMMAND", *words, "After --, what to run instead of a shell")->type_name("");
}

void add_cancel(const AddCommand& add_command) {
  const auto job = std::make_shared<std::string>();
  add_command("cancel", "Cancel a job of the daemon", "sudo gpu-runner cancel 42",
              [job](const Invocation& invocation) { return cancel_command(invocation, *job); })
      .add_option("JOB", *job, "Its id")
      ->required()
      ->type_name("");
}

}  // namespace

void add_job_commands(const AddCommand& add_command) {
  add_status(add_command);
  add_history(add_command);
  add_command("web", "Print the link that opens the daemon's web page", "sudo gpu-runner web",
              web_command);
  add_logs(add_command);
  add_attach(add_command);
  add_cancel(add_command);
}

}  // namespace gpu_runner
