// `plan`: checks a workflow and shows where each job would run.
#include <algorithm>
#include <vector>

#include "daemon/app/run/workflow_request.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/forge/github/account.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/node/permission.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/workflow/plan/daemon_routes.hpp"
#include "daemon/workflow/plan/plan.hpp"
#include "daemon/workflow/survey/labels.hpp"
#include "daemon/workflow/survey/refusals.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Texts = std::vector<std::string>;

constexpr std::size_t widest_cell = 48;

// `callers` holds the name prefix of each call around the row before.
std::string indented_name(const PlannedJob& job, Texts& callers) {
  const std::size_t depth = std::ranges::count(job.id, '/');
  callers.resize(depth);
  std::string_view name = job.name;
  if (depth > 0 && name.starts_with(callers.back())) name.remove_prefix(callers.back().size());
  callers.push_back(job.name + " / ");
  return std::string(2 * depth, ' ') + shortened(name, widest_cell);
}

std::string target_of(const PlannedJob& job) {
  if (job.calls.empty()) return shortened(describe_runs_on(job.labels, job.group), widest_cell);
  const std::string path = job.calls.substr(0, job.calls.find('@'));
  return shortened("calls " + path.substr(path.rfind('/') + 1), widest_cell);
}

Texts reasons_of(const PlannedJob& job) {
  Texts reasons = job.reasons;
  for (const std::string& refusal : job.refusals) {
    reasons.push_back("would be refused at " + refusal);
  }
  return reasons;
}

std::string note_marks(const PlannedJob& job, Texts& notes) {
  Texts reasons = reasons_of(job);
  reasons.insert(reasons.end(), job.daemon_notes.begin(), job.daemon_notes.end());
  Texts marks;
  for (const auto& reason : reasons) {
    auto note = std::ranges::find(notes, reason);
    if (note == notes.end()) note = notes.insert(note, reason);
    marks.push_back(fmt::format("[{}]", note - notes.begin() + 1));
  }
  return join(marks, " ");
}

// The jobs of a call stand indented below it. Reasons are long and repeat, so they are footnotes.
void print_plan_table(const Terminal& terminal, const std::vector<PlannedJob>& plan) {
  Texts callers;
  Texts notes;
  std::vector<Texts> rows{{"JOB", "RUNS ON", "POOL", "GPUS", "NOTES"}};
  for (const auto& job : plan) {
    const bool routed = job.pool != nullptr;
    const std::string none = job.calls.empty() ? "-" : "";
    rows.push_back({terminal.sanitized(indented_name(job, callers)),
                    terminal.sanitized(target_of(job)),
                    routed ? terminal.styled(Style::green, job.pool->name) : none,
                    routed ? std::to_string(job.pool->gpus) : none, note_marks(job, notes)});
  }
  if (notes.empty()) rows.front().pop_back();
  terminal.print_table(rows);
  if (!notes.empty()) terminal.print_line("");
  for (std::size_t index = 0; index < notes.size(); ++index) {
    terminal.print_line(fmt::format("[{}] {}", index + 1, terminal.sanitized(notes[index])));
  }
}

constexpr int invalid_workflow_status = 2;

// A plan needs no commit, so any folder can stand for a repository.
LocalRepository repository_or_folder() {
  if (auto repository = find_local_repository(".")) return std::move(*repository);
  std::error_code ignored;
  return {
      .root = fs::current_path(ignored), .commit = std::string(40, '0'), .ref = "refs/heads/main"};
}

// A plan needs no state folder, nor the right to read it.
std::vector<ForgeRouting> read_forges(const fs::path& state_folder,
                                      const std::vector<Pool>& pools) {
  std::vector<ForgeRouting> forges;
  for (const auto& each : load_registrations(state_folder).value_or(std::vector<Registration>())) {
    const auto account = each.forge == "github" ? read_account(each) : Account();
    // Only GitHub knows the labels of imported runners.
    const auto is_imported = [](const StoredRunner& runner) { return runner.pool.empty(); };
    if (!account || std::ranges::any_of(account->runners, is_imported)) continue;
    forges.push_back({each.url, each.labels});
    for (const StoredRunner& runner : account->runners) {
      forges.back().runner_pools.push_back(pool_for(runner, pools).name);
    }
  }
  if (forges.empty()) forges.emplace_back();
  return forges;
}

Object invalid_document(const WorkflowErrors& errors) {
  return {{"valid", false},
          {"errors", errors_document(errors)},
          {"job_ids", Array()},
          {"jobs", Array()}};
}

Object job_document(const PlannedJob& job) {
  Texts reasons = reasons_of(job);
  if (!job.calls.empty()) reasons.insert(reasons.begin(), "calls " + job.calls);
  Object document{
      {"id", job.id},
      {"name", job.name},
      {"matrix", job.matrix},
      {"runs_on", job.labels},
      {"pool", job.pool != nullptr ? Value(job.pool->name) : Value()},
      {"gpus", job.pool != nullptr ? Value(job.pool->gpus) : Value()},
      {"reason", reasons.empty() ? Value() : Value(join(reasons, "; "))},
      {"daemon", job.daemon_notes.empty() ? Value() : Value(join(job.daemon_notes, "; "))}};
  if (!job.group.empty()) document.set("group", job.group);
  if (!job.refusals.empty()) document.set("refusals", job.refusals);
  return document;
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

// As the node does when it is given the job.
void check_pool(PlannedJob& planned, Job job, const Settings& settings,
                const std::vector<Pool>& pools) {
  if (planned.pool == nullptr) return;
  job.labels = planned.labels;
  planned.pool = choose_permitted_pool(settings, pools, job, planned.pool);
  const auto permitted = check_permission(settings, *planned.pool, job);
  if (!permitted) planned.refusals.push_back("its start: " + permitted.error().message);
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
             discover_owned_machine(invocation.machine, settings.node, invocation.state_folder));
  std::ranges::for_each(machine.warnings, print_warning);
  TRY_ASSIGN(const auto pools, make_pools(settings, machine));
  TRY_ASSIGN(const auto request, make_request(settings, options, *workflow, repository, pools));
  Settings in_force = settings;
  TRY_ASSIGN(in_force.pools, pools_in_force(settings, machine));
  NeedFinder finder(LocalWorkflows(repository.root, options.file));
  const auto find_refusals = [&](const Workflow& file, const JobDefinition& job,
                                 const Bindings& known, const Pool& pool) {
    return describe_refusals(finder.needs_of(file, job, known), pool_settings(in_force, pool.name),
                             settings);
  };
  TRY_ASSIGN(auto plan, plan_selection(*workflow, request, find_refusals));
  const auto forges = read_forges(invocation.state_folder, pools);
  for (PlannedJob& job : plan) {
    job.daemon_notes = describe_daemon_routes(job, pools, forges);
    check_pool(job, request.base, in_force, pools);
  }
  if (invocation.json) {
    print_json(plan_document(*workflow, plan, machine));
    return 0;
  }
  const Terminal terminal(stdout);
  terminal.print_line(
      terminal.sanitized(fmt::format("{} is valid. For a {} event on this {}node:\n", options.file,
                                     options.event, machine.simulated ? "simulated " : "")));
  print_plan_table(terminal, plan);
  return 0;
}

}  // namespace gpu_runner
