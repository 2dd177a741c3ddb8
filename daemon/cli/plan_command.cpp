// `plan`: checks a workflow and shows where each job would run.
#include <algorithm>

#include "daemon/cli/terminal.hpp"
#include "daemon/cli/workflow_request.hpp"
#include "daemon/gpu/discover.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int invalid_workflow_status = 2;

// A plan needs no commit, so any folder can stand for a repository.
LocalRepository repository_or_folder() {
  if (auto repository = find_local_repository(".")) return std::move(*repository);
  std::error_code ignored;
  return {
      .root = fs::current_path(ignored), .commit = std::string(40, '0'), .ref = "refs/heads/main"};
}

Object invalid_document(const WorkflowErrors& errors) {
  Array list;
  for (const auto& error : errors) {
    list.emplace_back(Object{{"line", error.line},
                             {"column", error.column},
                             {"message", error.message},
                             {"file", error.file}});
  }
  return {{"valid", false}, {"errors", list}, {"job_ids", Array()}, {"jobs", Array()}};
}

Object job_document(const PlannedJob& job) {
  return {{"id", job.id},
          {"name", job.name},
          {"matrix", job.matrix},
          {"runs_on", job.labels},
          {"pool", job.pool != nullptr ? Value(job.pool->name) : Value()},
          {"gpus", job.pool != nullptr ? Value(job.pool->gpus) : Value()},
          {"reason", job.reason.empty() ? Value() : Value(job.reason)}};
}

Object plan_document(const Workflow& workflow, const std::vector<PlannedJob>& plan,
                     const Machine& machine) {
  Array ids;
  for (const auto& job : workflow.jobs) {
    ids.emplace_back(job.key);
  }
  Array jobs;
  for (const auto& job : plan) {
    jobs.emplace_back(job_document(job));
  }
  return {{"valid", true},
          {"errors", Array()},
          {"job_ids", ids},
          {"jobs", jobs},
          {"simulated", machine.simulated}};
}

// Reasons are long and repeat, so the table refers to them by number.
void print_plan(const Terminal& terminal, const std::vector<PlannedJob>& plan) {
  std::vector<std::string> notes;
  std::vector<std::vector<std::string>> rows{{"JOB", "RUNS ON", "POOL", "GPUS", "NOTE"}};
  for (const auto& job : plan) {
    const bool routed = job.pool != nullptr;
    rows.push_back({terminal.sanitized(job.name),
                    job.is_call ? "-" : terminal.sanitized(join(job.labels, ", ")),
                    routed ? terminal.styled(Style::green, job.pool->name) : "-",
                    routed ? std::to_string(job.pool->gpus) : "-"});
    if (job.reason.empty()) continue;
    auto note = std::ranges::find(notes, job.reason);
    if (note == notes.end()) note = notes.insert(note, job.reason);
    rows.back().push_back(fmt::format("[{}]", note - notes.begin() + 1));
  }
  if (notes.empty()) rows.front().pop_back();
  terminal.print_table(rows);
  if (!notes.empty()) terminal.print_line("");
  for (std::size_t index = 0; index < notes.size(); ++index) {
    terminal.print_line(fmt::format("[{}] {}", index + 1, terminal.sanitized(notes[index])));
  }
}

}  // namespace

Result<int> plan_command(const Invocation& invocation, const WorkflowOptions& options) {
  const LocalRepository repository = repository_or_folder();
  const auto workflow = read_local_workflow(options.file, repository.root);
  if (!workflow) {
    if (!invocation.json) return bad_input("{}", render_errors(workflow.error()));
    print_json(invalid_document(workflow.error()));
    return invalid_workflow_status;
  }
  const Settings& settings = invocation.settings;
  TRY_ASSIGN(const Machine machine,
             discover_machine(invocation.machine, settings.node.driver_timeout));
  std::ranges::for_each(machine.warnings, print_warning);
  TRY_ASSIGN(const auto pools, make_pools(settings, machine));
  TRY_ASSIGN(const auto request, make_request(settings, options, *workflow, repository, pools));
  TRY_ASSIGN(const auto plan, plan_selection(*workflow, request));
  if (invocation.json) {
    print_json(plan_document(*workflow, plan, machine));
    return 0;
  }
  const Terminal terminal(stdout);
  terminal.print_line(
      terminal.sanitized(fmt::format("{} is valid. For a {} event on this {}node:\n", options.file,
                                     options.event, machine.simulated ? "simulated " : "")));
  print_plan(terminal, plan);
  return 0;
}

}  // namespace gpu_runner
