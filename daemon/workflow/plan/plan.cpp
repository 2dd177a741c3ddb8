#include "daemon/workflow/plan/plan.hpp"

#include "agent/log/secret_masker.hpp"
#include "daemon/workflow/plan/frames.hpp"
#include "daemon/workflow/plan/skips.hpp"
#include "daemon/workflow/selection.hpp"

namespace gpu_runner {
namespace {

std::string not_known(std::string_view key, std::string_view cause) {
  return fmt::format("not known before the run: '{}' depends on {}", key, cause);
}

// Why a template gave no usable value.
std::string explain(std::string_view key, const Template& source, const Scope& scope,
                    const Error& error) {
  const auto empty = empty_value_read_by(source, scope);
  return empty ? not_known(key, *empty + ", which has no value") : error.message;
}

void add_written_labels(const Template& runs_on, std::vector<std::string>& labels) {
  if (runs_on.kind == Template::Kind::mapping) {
    add_written_labels(runs_on["labels"], labels);
  } else if (runs_on.kind == Template::Kind::sequence) {
    for (const auto& item : runs_on.items) {
      add_written_labels(item, labels);
    }
  } else if (runs_on.present()) {
    labels.push_back(display_text(runs_on));
  }
}

// fail-fast and max-parallel change nothing in a plan, so they need not be known.
Template matrix_only(Template strategy) {
  std::erase_if(strategy.entries, [](const TemplateEntry& entry) {
    const std::string& key = entry.key.value.string();
    return key == "fail-fast" || key == "max-parallel";
  });
  return strategy;
}

Result<Strategy> known_strategy(const JobDefinition& job, const Scope& scope,
                                const Unknowns& unknowns) {
  const Template strategy = matrix_only(job.strategy);
  if (const auto cause = unknowns.read_by(strategy, scope)) {
    return fail("{}", not_known("matrix", *cause));
  }
  auto expanded = evaluate_strategy(strategy, scope);
  if (!expanded) return fail("{}", explain("matrix", strategy, scope, expanded.error()));
  return expanded;
}

Result<std::vector<std::string>> known_labels(const JobDefinition& job, const Scope& scope,
                                              const Unknowns& unknowns) {
  if (const auto cause = unknowns.read_by(job.runs_on, scope)) {
    return fail("{}", not_known("runs-on", *cause));
  }
  auto labels = evaluate_labels(job, scope);
  if (!labels) return fail("{}", explain("runs-on", job.runs_on, scope, labels.error()));
  return labels;
}

std::string condition_note(const JobDefinition& job, const Scope& scope, const Unknowns& unknowns) {
  const auto cause =
      unknowns.read_by(expression_template(job.condition), condition_scope(scope, Upstream()));
  return cause ? not_known("if", *cause) : "";
}

void add_reason(PlannedJob& row, std::string reason) {
  if (!reason.empty()) row.reasons.push_back(std::move(reason));
}

void place(PlannedJob& row, const JobDefinition& job, const Leg& leg, const PlanFrame& at) {
  auto labels = known_labels(job, leg.scope, at.unknowns);
  if (!labels) {
    add_written_labels(job.runs_on, row.labels);
    if (row.legs_known) add_reason(row, labels.error().message);
    return;
  }
  row.labels = std::move(*labels);
  row.labels_known = true;
  const auto pool = at.frame.request->route(row.labels);
  row.pool = pool.value_or(nullptr);
  if (!pool) add_reason(row, pool.error().message);
}

std::string not_loaded(const WorkflowCall& call) {
  const bool is_remote = call.uses.kind == ActionReference::Kind::remote;
  return fmt::format("not known before the run: the called workflow is {}",
                     is_remote ? "in another repository" : "missing here");
}

class Planner {
 public:
  // `inherited_skip` is why the call of this workflow would be skipped, if it would.
  void add_workflow(PlanFrame at, const std::string& inherited_skip) {
    at.unknowns.add({"needs"});
    const auto skips = find_skips(at);
    for (const auto& job : at.frame.workflow->jobs) {
      add_job(at, job, inherited_skip.empty() ? skips.at(job.key) : inherited_skip);
    }
  }

  std::vector<PlannedJob> take_rows() { return std::move(rows_); }

 private:
  void add_job(const PlanFrame& at, const JobDefinition& job, const std::string& skip) {
    const Scope scope = job_scope(at.frame, Object());
    PlannedJob row;
    add_reason(row, skip.empty() ? condition_note(job, scope, at.unknowns) : skip);
    const auto strategy = known_strategy(job, scope, at.unknowns);
    if (!strategy) {
      PlanFrame vaguer = at;
      vaguer.unknowns.add({"matrix"});
      vaguer.unknowns.add({"strategy"});
      row.legs_known = false;
      add_reason(row, strategy.error().message);
      add_leg(std::move(row), vaguer, job, unexpanded_leg(at.frame, job, scope), skip);
      return;
    }
    for (const std::size_t index : chosen_legs(*strategy, at.frame.request->only_legs)) {
      row.matrix = strategy->legs[index].matrix;
      add_leg(row, at, job, make_leg(at.frame, job, scope, *strategy, index), skip);
    }
  }

  void add_leg(PlannedJob row, const PlanFrame& at, const JobDefinition& job, Leg leg,
               const std::string& skip) {
    if (at.unknowns.read_by(job.name, leg.scope)) {
      leg.name = at.frame.name_prefix + display_text(job.name);
    }
    row.id = leg.id;
    row.name = leg.name;
    if (!job.call) {
      place(row, job, leg, at);
      rows_.push_back(std::move(row));
      return;
    }
    row.calls = to_string(job.call->uses);
    if (!job.call->workflow) add_reason(row, not_loaded(*job.call));
    rows_.push_back(std::move(row));
    if (job.call->workflow) add_inner_jobs(at, *job.call, leg, skip);
  }

  void add_inner_jobs(const PlanFrame& at, const WorkflowCall& call, const Leg& leg,
                      const std::string& skip) {
    if (rows_.size() > max_run_legs) {
      add_reason(rows_.back(), too_many_legs());
    } else if (auto inner = enter_planned_call(at.frame, at.unknowns, call, leg)) {
      rows_.back().inner_jobs_known = true;
      add_workflow(std::move(*inner), skip.empty() ? "" : "would be skipped with its caller");
    } else {
      add_reason(rows_.back(), explain("with", call.with, leg.scope, inner.error()));
    }
  }

  std::vector<PlannedJob> rows_;
};

// With every string in it masked.
Value masked(const Value& value, const SecretMasker& masker) {
  if (value.is_string()) return masker.mask(value.string());
  if (value.is_array()) {
    Array items = value.array();
    for (auto& item : items) {
      item = masked(item, masker);
    }
    return items;
  }
  if (!value.is_object()) return value;
  Object entries;
  for (const auto& [key, entry] : value.object()) {
    entries.set(key, masked(entry, masker));
  }
  return entries;
}

}  // namespace

Result<std::vector<PlannedJob>> plan_workflow(const Workflow& workflow, const RunRequest& request) {
  TRY_ASSIGN(PlanFrame first, first_plan_frame(workflow, request));
  Planner planner;
  planner.add_workflow(std::move(first), "");
  auto rows = planner.take_rows();
  const SecretMasker masker = masker_for(request.base);
  for (auto& row : rows) {
    row.name = masker.mask(row.name);
    row.reasons = masked(row.reasons, masker).strings();
    row.matrix = masked(row.matrix, masker);
    row.labels = masked(row.labels, masker).strings();
  }
  return rows;
}

}  // namespace gpu_runner
