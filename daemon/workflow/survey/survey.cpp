#include "daemon/workflow/survey/survey.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <utility>

#include "daemon/workflow/survey/labels.hpp"
#include "protocol/expression/functions.hpp"
#include "protocol/value/json.hpp"
#include "protocol/workflow/matrix.hpp"
#include "protocol/workflow/script.hpp"
#include "protocol/workflow/yaml.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int most_surveyed_legs = 50'000;

std::vector<std::string> workflows_in(const fs::path& folder) {
  std::vector<std::string> files;
  const auto add_from = [&](const fs::path& below) {
    for (const auto& name : list_folder(folder / below)) {
      if (matches_any("*.yml *.yaml", name)) files.push_back(shown_path(folder / below / name));
    }
  };
  for (const char* below : {".github/workflows", ".gitea/workflows", ".forgejo/workflows"}) {
    add_from(below);
  }
  for (const char* below : {"workflows", "."}) {
    if (files.empty()) add_from(below);
  }
  return files;
}

// An `include` or `exclude` that cannot be read is left out, and put into `open`.
Object vectors_of(const Value& matrix, Value& open) {
  Object vectors;
  for (const auto& [key, values] : matrix.object()) {
    if (key != "include" && key != "exclude") {
      vectors.set(key, values.is_array() ? values : Value(Array{values}));
    } else if (values.is_array() && std::ranges::all_of(values.array(), &Value::is_object)) {
      vectors.set(key, values);
    } else {
      open = values;
    }
  }
  return vectors;
}

// Each value of the `matrix` context. A vector that is unknown has one value, which is unknown.
Choices matrix_choices(const Template& strategy, const Bindings& known) {
  Choices legs;
  for (const Value& evaluated : choices_of(strategy, known)) {
    const Value& matrix = evaluated.is_string() ? evaluated : evaluated["matrix"];
    Value open = matrix.is_object() ? Value() : matrix;
    const Object vectors = vectors_of(matrix, open);
    const auto expanded = expand_strategy(Object{{"matrix", vectors}});
    if (vectors.empty() || !expanded) {
      legs.push_back(matrix.is_null() || open.is_string() ? open : unknown_value("matrix"));
      continue;
    }
    for (const MatrixLeg& leg : expanded->legs) {
      legs.push_back(leg.matrix);
    }
  }
  return legs;
}

enum class Certainty { written, inferred };

// One way of setting a workflow off.
enum class Start { event, dispatch, call };

Choices declared_choices(const InputDeclaration& input, Start start, const Bindings& known) {
  if (input.type == InputDeclaration::Type::boolean) return {true, false};
  if (!input.options.empty()) return {input.options.begin(), input.options.end()};
  const bool is_open = start == Start::dispatch || input.required;
  if (display_text(input.default_value).empty()) {
    return {is_open ? unknown_value("inputs." + input.name) : Value("")};
  }
  return choices_of(input.default_value, known);
}

// The values of keys such as `runner`, also inside JSON.
void collect_runners(const std::string& key, const Value& value, Choices& runners, int depth = 0) {
  constexpr int deepest = 8;
  if (depth > deepest) return;
  if (matches_any("[[{]*", std::string(trim(value.string())))) {
    collect_runners(key, expression_from_json(value.string()).value_or(Value()), runners,
                    depth + 1);
  } else if (matches_any("runner runs[-_]on runner[-_]label runner[-_]type", to_lower(key))) {
    if (value.is_string() || value.is_array()) runners.push_back(value);
  } else {
    for (const Value& item : value.array()) {
      collect_runners("", item, runners, depth + 1);
    }
    for (const auto& [name, entry] : value.object()) {
      collect_runners(name, entry, runners, depth + 1);
    }
  }
}

// Anything can stand in a script, so a value counts only if it reads like a GPU's label.
void add_if_gpu_runner(const Value& value, Choices& runners) {
  const Labels labels = runs_on_labels(value).value_or(Labels());
  if (join(labels, " ").find_first_of("$({`") == std::string::npos &&
      read_labels(labels, GpuUse::unseen).gpus > 0) {
    runners.push_back(value);
  }
}

// What a script gives to a name such as `runner`, and the lists in a list, as in [["a100"]].
Choices runners_in_script(const std::string& script) {
  constexpr std::size_t longest = 500;
  Choices runners;
  const std::string plain = replace_all(script, "\\\"", "\"");
  const std::string lower = to_lower(plain);
  const auto json_through = [](std::string_view text, std::string_view end) {
    return expression_from_json(text.substr(0, text.find(end) + end.size())).value_or(Value());
  };
  for (const std::string_view key : {"runner", "runs-on", "runs_on"}) {
    for (auto at = lower.find(key); at != std::string::npos; at = lower.find(key, at + 1)) {
      std::string_view rest = std::string_view(plain).substr(at + key.size(), longest);
      const std::string_view sign = take_bytes(rest, rest.find_first_not_of("\"' :="));
      if (sign.find_first_of(":=") == std::string_view::npos) continue;
      const Value word = rest.substr(0, rest.find_first_of("\"' ,;}\n"));
      add_if_gpu_runner(rest.starts_with('[') ? json_through(rest, "]") : word, runners);
    }
  }
  for (auto at = plain.find("[[\""); at != std::string::npos; at = plain.find("[[\"", at + 1)) {
    const Value lists = json_through(std::string_view(plain).substr(at, longest), "]]");
    for (const Value& list : lists.array()) {
      add_if_gpu_runner(list, runners);
    }
  }
  return runners;
}

// As in "${{ needs.fleet.outputs.prefix }}linux.2xlarge", where the prefix is mostly empty.
std::string without_unknown_prefix(const std::string& label) {
  const std::string prefix = unknown_value(unknown_in(label)).string();
  const bool has_prefix = label.starts_with(prefix) && label.size() > prefix.size() &&
                          std::isalpha(static_cast<unsigned char>(label[prefix.size()])) != 0;
  return has_prefix ? label.substr(prefix.size()) : label;
}

class Surveyor {
 public:
  Surveyor(const Object& inputs, const Object& vars) : given_inputs_(inputs) {
    everywhere_.set_each("vars", vars);
  }

  void load(const std::string& file) {
    if (!seen_files_.insert(file).second) return;
    const auto text = read_file(file, 2 * max_yaml_file_size);
    if (!text) return add_errors({{.message = text.error().message, .file = file}});
    // Actions are read where they are used.
    if (matches_any("*/action.y*ml action.y*ml", file) && read_action_manifest(file, *text)) return;
    auto workflow = read_workflow(file, *text, dialect_of(file));
    if (!workflow) return add_errors(workflow.error());
    const LocalWorkflows project(project_folder_of(file), file);
    WorkflowErrors errors = project.load_calls(*workflow, dialect_of(file));
    for (WorkflowError& error : errors) {
      if (error.file != file)
        error.file = shown_path(project.find(error.file).value_or(error.file));
    }
    add_errors(errors);
    NeedFinder& finder = finders_.try_emplace(project_folder_of(file), project).first->second;
    for (const JobDefinition& job : workflow->jobs) {
      if (job.call && job.call->workflow) called_.insert(finder.file_of(*job.call->workflow));
    }
    survey_.files.push_back(file);
    workflows_.push_back(std::move(*workflow));
  }

  void add_errors(const WorkflowErrors& errors) {
    for (const WorkflowError& error : errors) {
      const Remark remark{{error.file, error.line}, error.message};
      if (seen_errors_.insert(remark).second) survey_.errors.push_back(error);
    }
  }

  Survey run() && {
    for (const Workflow& workflow : workflows_) {
      finder_ = &finders_.at(project_folder_of(workflow.file));
      is_for_gitea_ = dialect_of(workflow.file) != Dialect::github;
      const auto is_plain = [](const std::string& name) {
        return !name.starts_with("workflow_") || name == "workflow_run";
      };
      if (workflow.events.empty() || std::ranges::any_of(workflow.events, is_plain)) {
        start(workflow, Start::event);
      }
      if (workflow.has_event("workflow_dispatch")) start(workflow, Start::dispatch);
      if (workflow.has_event("workflow_call")) start(workflow, Start::call);
      add_hints();
    }
    return std::move(survey_);
  }

 private:
  // Jobs whose labels only a run knows are likely to get those that the workflow mentions.
  void add_hints() {
    const auto hints = std::exchange(hints_, {});
    auto needs = std::exchange(unplaced_needs_, std::nullopt);
    seen_calls_.clear();
    if (!needs) return;
    // Not every hint is for a job with GPUs.
    std::erase_if(*needs, [](const Need& need) { return need.kind == NeedKind::gpu; });
    is_quiet_ = true;
    for (const auto& [source, runners] : hints) {
      add_demands(runners, *needs, source, Certainty::inferred);
    }
    unplaced_needs_.reset();
  }

  void add_hint(const SourceLine& source, const Choices& runners) {
    if (runners.empty()) return;
    Choices& known = hints_[source];
    known.insert(known.end(), runners.begin(), runners.end());
  }

  void collect_hints(const Workflow& workflow, const Bindings& known) {
    const std::string& file = finder_->file_of(workflow);
    for (const auto* inputs : {&workflow.dispatch_inputs, &workflow.call_inputs}) {
      for (const InputDeclaration& input : *inputs) {
        if (!matches_any("*runs[-_]on*", to_lower(input.name)) || !input.default_value.present())
          continue;
        Choices runners;
        for (const Value& value : known.look_up({"inputs", input.name})) {
          collect_runners("runner", value, runners);
        }
        add_hint({file, input.default_value.position.line}, runners);
      }
    }
    for (const JobDefinition& job : workflow.jobs) {
      if (!job.outputs.present()) continue;
      for (const auto& [name, value] : job.env.entries) {
        add_hint({file, value.position.line},
                 runners_in_script(display_text(name) + "=" + display_text(value)));
      }
      for (const Step& step : job.steps) {
        add_hint({file, step.script.position.line}, runners_in_script(step.script.value.string()));
      }
    }
  }

  void start(const Workflow& workflow, Start start) {
    Bindings known(&everywhere_);
    for (const auto* inputs : {&workflow.dispatch_inputs, &workflow.call_inputs}) {
      const bool applies =
          start == (inputs == &workflow.call_inputs ? Start::call : Start::dispatch);
      for (const InputDeclaration& input : *inputs) {
        if (!applies && start != Start::event) continue;
        Choices values = declared_choices(input, start, everywhere_);
        if (const Value* given = given_inputs_.find(input.name)) values = {*given};
        // Other events give no inputs, but a job that puts one into a label is not for them.
        if (start == Start::event) values.emplace_back();
        known.set("inputs." + input.name, values);
        std::ranges::transform(values, values.begin(), [](const Value& value) {
          return value.is_null() ? value : Value(to_text(value));
        });
        known.set("github.event.inputs." + input.name, std::move(values));
      }
    }
    // What its callers give says more than its own defaults.
    is_quiet_ = start == Start::call && called_.contains(workflow.file);
    visit(workflow, std::move(known));
  }

  void visit(const Workflow& workflow, Bindings known) {
    bind_outputs(workflow, known);
    collect_hints(workflow, known);
    for (const JobDefinition& job : workflow.jobs) {
      const std::string& file = finder_->file_of(workflow);
      for (const Value& matrix : matrix_choices(job.strategy, known)) {
        if (--legs_left_ < 0) {
          survey_.unknowns.insert({{file}, "there are too many jobs to read them all"});
          return;
        }
        Bindings leg(&known);
        leg.set("matrix", {matrix});
        if (job.call) {
          visit_call(*job.call, leg, file);
        } else {
          const Needs needs = finder_->needs_of(workflow, job, leg);
          add_demands(choices_of(job.runs_on, leg), needs, {file, job.runs_on.position.line},
                      Certainty::written);
        }
      }
    }
  }

  // Those that no step computes.
  static void bind_outputs(const Workflow& workflow, Bindings& known) {
    for (const JobDefinition& job : workflow.jobs) {
      for (const auto& [key, source] : job.outputs.entries) {
        const std::string path = fmt::format("needs.{}.outputs.{}", job.key, display_text(key));
        Choices values = choices_of(source, known);
        for (Value& value : values) {
          const std::string text = to_text(value);
          value = unknown_in(text).empty() ? Value(text) : unknown_value(path);
        }
        known.set(path, std::move(values));
      }
    }
  }

  void visit_call(const WorkflowCall& call, const Bindings& leg, const std::string& file) {
    for (const auto& [key, source] : call.with.entries) {
      Choices runners;
      for (const Value& value : choices_of(source, leg)) {
        // A workflow that is here shows what it does with `runner`, but not with a matrix as JSON.
        collect_runners(call.workflow ? "" : display_text(key), value, runners);
      }
      if (call.workflow) {
        add_hint({file, source.position.line}, runners);
      } else if (!runners.empty()) {
        add_demands(runners, {}, {file, source.position.line}, Certainty::inferred);
      }
    }
    if (!call.workflow) {
      const bool is_remote = call.uses.kind == ActionReference::Kind::remote;
      survey_.unknowns.insert(
          {{file, call.position.line},
           is_remote ? fmt::format("the jobs of {}/{} are in another repository",
                                   call.uses.repository, call.uses.path)
                     : fmt::format("the called workflow {} is missing or wrong", call.uses.path)});
      return;
    }
    Bindings known(&everywhere_);
    std::string key = fmt::format("{} {}", is_quiet_, finder_->file_of(*call.workflow));
    for (const InputDeclaration& input : call.workflow->call_inputs) {
      const Template& given = call.with[input.name];
      Choices values =
          given.present() ? choices_of(given, leg) : choices_of(input.default_value, everywhere_);
      key += to_json(values);
      known.set("inputs." + input.name, std::move(values));
    }
    if (seen_calls_.insert(std::move(key)).second) visit(*call.workflow, std::move(known));
  }

  void add_demands(const Choices& choices, const Needs& needs, const SourceLine& source,
                   Certainty certainty) {
    bool has_any = false;
    for (const Value& choice : choices) {
      // An alternative that is empty is for a job that does not run.
      const auto labels = is_truthy(choice) ? runs_on_labels(choice) : fail("empty");
      if (!labels) continue;
      has_any = true;
      RunsOn runs_on{texts_of(*labels, without_unknown_prefix), runs_on_group(choice)};
      if (const std::string all = join(*labels, " ") + runs_on.group; !unknown_in(all).empty()) {
        add_unknown(source, needs,
                    fmt::format("runs-on depends on {}, which only a run knows", unknown_in(all)));
      }
      if (unknown_in(join(runs_on.labels, " ") + runs_on.group).empty()) {
        add_demand(std::move(runs_on), needs, source, certainty);
      }
    }
    if (!has_any) add_unknown(source, needs, "runs-on is empty unless a run gives it a value");
  }

  void add_unknown(const SourceLine& source, const Needs& needs, std::string text) {
    if (!unplaced_needs_) unplaced_needs_.emplace();
    unplaced_needs_->insert(needs.begin(), needs.end());
    if (!is_quiet_) survey_.unknowns.insert({source, std::move(text)});
  }

  void add_demand(RunsOn runs_on, const Needs& needs, const SourceLine& source,
                  Certainty certainty) {
    if (runs_on.labels.empty() && runs_on.group.empty()) return;
    Labels key = texts_of(runs_on.labels, to_lower);
    std::ranges::sort(key);
    key.push_back(to_lower(runs_on.group));
    const auto [place, is_new] = positions_.try_emplace(key, survey_.demands.size());
    if (is_new) survey_.demands.push_back({std::move(runs_on)});
    RunnerDemand& demand = survey_.demands[place->second];
    if (certainty == Certainty::written && std::exchange(demand.is_inferred, false))
      demand.sources.clear();
    if (certainty == Certainty::written || demand.is_inferred) demand.sources.insert(source);
    demand.needs.insert(needs.begin(), needs.end());
    demand.is_for_gitea = demand.is_for_gitea || is_for_gitea_;
  }

  const Object& given_inputs_;
  Bindings everywhere_;
  Survey survey_;
  std::vector<Workflow> workflows_;
  // By the project's folder.
  std::map<fs::path, NeedFinder> finders_;
  std::set<std::string> seen_files_;
  std::set<Remark> seen_errors_;
  std::set<std::string> called_;
  std::set<std::string> seen_calls_;
  std::map<Labels, std::size_t> positions_;
  int legs_left_ = most_surveyed_legs;

  // Of the workflow that was set off.
  NeedFinder* finder_ = nullptr;
  bool is_for_gitea_ = false;
  bool is_quiet_ = false;
  std::map<SourceLine, Choices> hints_;
  // Those of jobs whose labels are unknown, if there are any such jobs.
  std::optional<Needs> unplaced_needs_;
};

}  // namespace

Survey survey_workflows(const std::vector<std::string>& paths, const Object& inputs,
                        const Object& vars) {
  Surveyor surveyor(inputs, vars);
  for (const std::string& path : paths) {
    const auto files = is_folder(path) ? workflows_in(path) : std::vector{shown_path(path)};
    if (files.empty()) {
      surveyor.add_errors({{.message = "this folder holds no workflow; name a repository, its "
                                       ".github/workflows, or a file",
                            .file = path}});
    }
    for (const std::string& file : files) {
      surveyor.load(file);
    }
  }
  return std::move(surveyor).run();
}

}  // namespace gpu_runner
