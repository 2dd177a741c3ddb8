// The options of the commands that deal with jobs, the node and workflow files.
#include <CLI/CLI.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/app/arguments/command_set.hpp"
#include "daemon/app/commands.hpp"
#include "support/text.hpp"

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

void add_fleet_options(CLI::App& command, FleetOptions& options) {
  const auto add = [&](const char* name, auto& value, const char* type, const char* purpose) {
    return command.add_option(name, value, purpose)->type_name(type);
  };
  add("--nodes", options.file, "FILE", "Ask the nodes in this file, one on each line")
      ->check([](const std::string& file) { return file.empty() ? "it needs a file" : ""; });
  add("--timeout", options.timeout, "SECONDS", "How long the nodes may take (default: 10)")
      ->check(CLI::Range(1, 3600).description(""));
  add("--token-file", options.token_file, "FILE", "The token for web addresses without their own");
  add("--ca-file", options.ca_file, "FILE", "Further certificates to trust");
  command.add_flag("--plain-http", options.plain_http, "Send tokens to other hosts unencrypted");
  add("--ssh-config", options.ssh_config, "FILE", "Settings for ssh, in place of the user's");
  add("--remote-command", options.remote_command, "TEXT",
      "What starts gpu-runner over SSH (default: sudo -n gpu-runner)");
}

void add_fleet(const AddCommand& add_command) {
  const auto options = std::make_shared<FleetOptions>();
  CLI::App& command = add_command(
      "fleet", "Show the GPUs, jobs, health and versions of several nodes",
      "gpu-runner fleet gpu-01 gpu-02\n  gpu-runner fleet --nodes nodes.txt",
      [options](const Invocation& invocation) { return fleet_command(invocation, *options); });
  command
      .add_option("NODE", options->nodes, "SSH destinations, or the addresses of web interfaces")
      ->type_name("");
  add_fleet_options(command, *options);
}

// The filters that keep all runs of a job in a period, or none.
void add_job_filters(CLI::App& command, HistoryOptions& options) {
  const auto add = [&](const char* name, std::string& value, const char* type,
                       const char* purpose) {
    command.add_option(name, value, purpose)->type_name(type);
  };
  history::Filter& filter = options.filter;
  add("--since", options.since, "WHEN", "Ended within this time, such as 7d, or since this date");
  add("--repository", filter.repository, "TEXT", "The repository's name holds this");
  add("--name", filter.name, "TEXT", "The job's name holds this");
  add("--pool", filter.pool, "NAME", "Ran in this pool");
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
  add_job_filters(command, *options);
  history::Filter& filter = options->filter;
  add("--gpu", filter.gpu, "ID", "Had the GPU with this PCI address or id");
  add("--result", filter.result, "RESULT", "success, failure or cancelled")
      ->check(CLI::IsMember({"success", "failure", "cancelled"}).description(""));
  add("--verdict", filter.verdict, "KIND", "Failed with this verdict, such as gpu_fault")
      ->check(CLI::IsMember({"job", "out_of_memory", "disk_full", "timeout", "gpu_fault", "runner"})
                  .description(""));
  add("--limit", filter.limit, "N", "List this many (default: 20); the sums cover all")
      ->check(CLI::Range(0, 1'000'000).description(""));
}

void add_report(const AddCommand& add_command) {
  const auto options = std::make_shared<ReportOptions>();
  CLI::App& command = add_command(
      "report", "Show where GPU-hours went, and what GPUs on demand would save",
      "sudo gpu-runner report --since 7d",
      [options](const Invocation& invocation) { return report_command(invocation, *options); });
  add_job_filters(command, *options);
  command
      .add_option("--limit", options->limit, "Rows in each list (default: 10, and all with --json)")
      ->type_name("N")
      ->check(CLI::Range(0, 1'000'000).description(""));
  command.add_option("--node", options->fleet.nodes, "Sum over this node, as 'fleet' names it")
      ->type_name("NODE")
      ->allow_extra_args(false);
  add_fleet_options(command, options->fleet);
}

void add_logs(const AddCommand& add_command) {
  const auto options = std::make_shared<LogsOptions>();
  CLI::App& logs = add_command(
      "logs", "Print a job's log", "sudo gpu-runner logs --failed 42",
      [options](const Invocation& invocation) { return logs_command(invocation, *options); });
  logs.add_option("JOB", options->job, "Its id, or its name")->required()->type_name("");
  logs.add_flag("-f,--follow", options->follow, "Go on until the job or the chosen step ends");
  CLI::Option* step =
      logs.add_option("--step", options->step, "Only this step: its number, or part of its name")
          ->type_name("STEP")
          ->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; });
  logs.add_flag("--failed", options->failed, "Only the steps that failed, and the verdict")
      ->excludes(step);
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

void add_gpus(const AddCommand& add_command) {
  const auto place = std::make_shared<std::optional<int>>();
  const auto quarantine = std::make_shared<QuarantineOptions>();
  CLI::App& gpus = add_command(
      "gpus", "Show the GPUs and the pools, or quarantine, release or reset a GPU",
      "gpu-runner gpus --place 4\n  sudo gpu-runner gpus quarantine 0000:4e:00.0 --reason fan",
      [place, quarantine](const Invocation& invocation) {
        return quarantine->action.empty() ? gpus_command(invocation, *place)
                                          : quarantine_command(invocation, *quarantine);
      });
  CLI::Option* action =
      gpus.add_option("ACTION", quarantine->action, "quarantine, release or reset")
          ->check(CLI::IsMember({"quarantine", "release", "reset"}).description(""))
          ->type_name("");
  action->needs(
      gpus.add_option("ID", quarantine->gpu, "The GPU's number, PCI address or id")->type_name(""));
  gpus.add_option("--reason", quarantine->reason, "Why it is quarantined")
      ->type_name("TEXT")
      ->needs(action);
  gpus.add_option("--place", *place, "Show which N an idle node would lease")
      ->type_name("N")
      ->excludes(action);
}

void add_drain_and_resume(const AddCommand& add_command) {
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

void add_gc(const AddCommand& add_command) {
  const auto options = std::make_shared<GcOptions>();
  auto& command = add_command(
      "gc", "Show what uses the disk, and evict down to the budget", "sudo gpu-runner gc --dry-run",
      [options](const Invocation& invocation) { return gc_command(invocation, *options); });
  command.add_flag("--dry-run", options->dry_run, "Remove nothing");
  auto* empty =
      command.add_option("--empty", options->emptied, "Empty this cache, such as pip or ccache")
          ->type_name("KIND")
          ->transform([](const std::string& name) { return without_last_slashes(name); });
  command.add_option("--repository", options->repository, "Empty it only for this repository")
      ->type_name("NAME")
      ->needs(empty);
}

void add_selftest(const AddCommand& add_command) {
  const auto image = std::make_shared<std::string>();
  add_command(
      "selftest", "Prove the node by running jobs on its free GPUs",
      "sudo gpu-runner selftest --image ubuntu:24.04",
      [image](const Invocation& invocation) { return selftest_command(invocation, *image); })
      .add_option("--image", *image, "Repeat the checks in a container of this image")
      ->type_name("IMAGE");
}

void add_repeated(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                  const std::string& type, const std::string& purpose) {
  command.add_option(name, values, purpose)->type_name(type)->allow_extra_args(false);
}

void add_workflow_options(CLI::App& command, WorkflowOptions& options) {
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

void add_plan(const AddCommand& add_command) {
  const auto options = std::make_shared<WorkflowOptions>();
  const auto files = std::make_shared<std::vector<std::string>>();
  const auto suggests = std::make_shared<bool>(false);
  CLI::App& plan = add_command(
      "plan", "Check a workflow and show where each job would run",
      "gpu-runner plan .github/workflows/ci.yml --map '*=cpu'",
      [options, files, suggests](const Invocation& invocation) -> Result<int> {
        if (*suggests) return suggest_command(invocation, *files, *options);
        if (files->size() > 1)
          return bad_input("too many arguments; only 'plan --suggest' takes several files");
        options->file = files->front();
        return plan_command(invocation, *options);
      });
  plan.add_option("FILE", *files, "The workflow; with --suggest several, or folders")
      ->required()
      ->type_name("");
  CLI::Option* suggest =
      plan.add_flag("--suggest", *suggests, "Print the settings that the workflows need, as TOML");
  add_workflow_options(plan, *options);
  for (const char* name : {"--job", "--matrix", "--map"}) {
    suggest->excludes(name);
  }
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

void add_job_commands(const AddCommand& add_command) {
  add_status(add_command);
  add_fleet(add_command);
  add_history(add_command);
  add_report(add_command);
  add_command("web", "Print the link that opens the daemon's web page", "sudo gpu-runner web",
              web_command);
  add_logs(add_command);
  add_attach(add_command);
  add_cancel(add_command);
}

void add_node_commands(const AddCommand& add_command) {
  add_gpus(add_command);
  add_drain_and_resume(add_command);
  add_gc(add_command);
  add_selftest(add_command);
}

void add_workflow_commands(const AddCommand& add_command) {
  const auto options = std::make_shared<WorkflowOptions>();
  CLI::App& run =
      add_command("run", "Run a workflow on the repository in the current folder",
                  "gpu-runner run .github/workflows/ci.yml --job test --secret HF_TOKEN",
                  [options](const Invocation& invocation) -> Result<int> {
                    outlive_closed_output();
                    return run_command(invocation, *options);
                  });
  run.add_option("FILE", options->file, "The workflow")->required()->type_name("");
  add_workflow_options(run, *options);
  add_plan(add_command);
  add_eval(add_command);
}

}  // namespace gpu_runner
