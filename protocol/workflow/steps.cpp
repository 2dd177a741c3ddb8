// Reads `steps:`.
#include <algorithm>
#include <map>
#include <set>

#include "protocol/workflow/parts.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t longest_id = 100;

bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

bool fits_in_id(char c) {
  return is_letter(c) || (c >= '0' && c <= '9') || c == '-';
}

// What a generated id is made from.
std::string stem_of(const Step& step) {
  if (step.kind == Step::Kind::run) return "run";
  if (step.kind == Step::Kind::wait) return "wait";
  if (step.kind == Step::Kind::wait_all) return "wait-all";
  if (step.kind == Step::Kind::cancel) return "cancel";
  if (step.uses.kind == ActionReference::Kind::remote) return step.uses.repository;
  return step.uses.kind == ActionReference::Kind::docker ? step.uses.path : "self";
}

// Control steps run whatever became of the steps before them.
void make_control(Step& step, Step::Kind kind, const char* default_name) {
  step.kind = kind;
  step.condition = "always()";
  if (!step.name.present()) step.name = literal_template(default_name);
}

class StepReader {
 public:
  StepReader(Dialect dialect, Findings& findings) : dialect_(dialect), findings_(findings) {}

  std::vector<Step> read(const Template& steps) {
    for (std::size_t i = 0; i < steps.items.size(); ++i) {
      const Template& source = steps.items[i];
      if (source["parallel"].present()) {
        add_parallel(source["parallel"], std::to_string(i));
      } else {
        add(read_step(source, std::to_string(i)));
      }
    }
    return std::move(steps_);
  }

 private:
  void add(Step step) {
    if (step.id.empty()) step.id = generate_id(stem_of(step));
    steps_.push_back(std::move(step));
  }

  void add_parallel(const Template& block, const std::string& key) {
    Step wait{.key = key};
    make_control(wait, Step::Kind::wait, "Parallel group");
    for (const auto& source : block.items) {
      for (const char* word : {"background", "wait", "wait-all", "cancel", "parallel"}) {
        if (!source[word].present()) continue;
        findings_.add(source.position,
                      fmt::format("'{}' is not allowed inside a parallel block.", word));
      }
      Step step = read_step(source, key);
      step.background = true;
      add(std::move(step));
      wait.targets.push_back(steps_.back().id);
    }
    wait.id = generate_id("parallel");
    add(std::move(wait));
  }

  Step read_step(const Template& source, std::string key) {
    Step step{.id = source["id"].value.string(),
              .key = std::move(key),
              .name = source["name"],
              .env = source["env"],
              .continue_on_error = source["continue-on-error"],
              .timeout_minutes = source["timeout-minutes"],
              .background = source["background"].value.boolean(),
              .script = source["run"],
              .shell = source["shell"],
              .working_directory = source["working-directory"],
              .with = source["with"]};
    if (source["if"].present()) step.condition = source["if"].value.string();
    if (source["uses"].present()) read_action(source["uses"], step);
    read_control(source, step);
    if (source["id"].present()) declare_id(source["id"]);
    return step;
  }

  void read_action(const Template& uses, Step& step) {
    step.kind = Step::Kind::action;
    const auto action = parse_action_reference(uses.value.string());
    if (action) {
      step.uses = *action;
    } else {
      findings_.add(uses.position, action.error().message);
    }
  }

  void read_control(const Template& source, Step& step) {
    if (const Template& all = source["wait-all"]; all.present()) {
      make_control(step, Step::Kind::wait_all, "Wait for all");
      if (all.value.is_boolean() && !all.value.boolean()) {
        findings_.add(all.position, "The value of 'wait-all' must be true or omitted");
      }
    } else if (source["wait"].present()) {
      make_control(step, Step::Kind::wait, "Wait");
      read_targets(source["wait"], step);
    } else if (source["cancel"].present()) {
      make_control(step, Step::Kind::cancel, "Cancel");
      read_targets(source["cancel"], step);
    }
  }

  void read_targets(const Template& targets, Step& step) {
    for (const auto& target : one_or_many(targets)) {
      if (!target.present()) continue;
      const auto& id = target.value.string();
      const auto found = declared_.find(to_lower(id));
      if (found != declared_.end()) {
        step.targets.push_back(found->second);
      } else if (equals_ignoring_case(id, step.id)) {
        findings_.add(target.position, fmt::format("Step '{}' cannot reference itself", id));
      } else {
        findings_.add(
            target.position,
            fmt::format(
                "Step references unknown step ID '{}'; it must be the id of an earlier step", id));
      }
    }
  }

  void declare_id(const Template& id) {
    const auto& text = id.value.string();
    if (dialect_ == Dialect::github) check_identifier(id, findings_);
    if (declared_.emplace(to_lower(text), text).second) return;
    findings_.add(
        id.position,
        fmt::format("The identifier '{}' may not be used more than once within the same scope.",
                    text));
  }

  // "__run", then "__run_2" and so on.
  std::string generate_id(std::string_view stem) {
    std::string base = "__" + std::string(stem.substr(0, longest_id - 2));
    std::ranges::replace_if(base, std::not_fn(fits_in_id), '_');
    int& count = counts_[to_lower(base)];
    while (true) {
      const auto suffix = ++count == 1 ? "" : fmt::format("_{}", count);
      auto id = base.substr(0, longest_id - suffix.size()) + suffix;
      if (generated_.insert(to_lower(id)).second) return id;
    }
  }

  Dialect dialect_;
  Findings& findings_;
  std::vector<Step> steps_;
  // Each is keyed in lower case.
  std::map<std::string, std::string> declared_;
  std::set<std::string> generated_;
  std::map<std::string, int> counts_;
};

}  // namespace

void check_identifier(const Template& id, Findings& findings) {
  const auto& text = id.value.string();
  if (text.empty() || text.size() >= longest_id || !is_letter(text.front()) ||
      !std::ranges::all_of(text, fits_in_id)) {
    // The doubled "and" is GitHub's: people search for this message.
    findings.add(id.position,
                 fmt::format("The identifier '{}' is invalid. IDs may only contain alphanumeric "
                             "characters, '_', and '-'. IDs must start with a letter or '_' and "
                             "and must be less than {} characters.",
                             text, longest_id));
  } else if (text.starts_with("__")) {
    findings.add(
        id.position,
        fmt::format("The identifier '{}' is invalid. IDs starting with '__' are reserved.", text));
  }
}

std::vector<Step> read_steps(const Template& steps, Dialect dialect, Findings& findings) {
  return StepReader(dialect, findings).read(steps);
}

}  // namespace gpu_runner
