#include "protocol/github/job/steps.hpp"

#include <algorithm>

#include "protocol/github/job/tokens.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int action_step = 4;
constexpr int control_step = 5;

constexpr int repository_reference = 1;
constexpr int image_reference = 2;
constexpr int script_reference = 3;

Failure not_implemented(std::string_view what, const Value& kind) {
  const std::string name = kind.is_number() ? std::to_string(kind.integer()) : kind.string();
  return fail("gpu-runner does not implement the {} '{}'; a newer release may", what,
              utf8_prefix(name, 80));
}

std::string with_prefix(std::string_view prefix, const std::string& path) {
  return path.starts_with(prefix) ? path : std::string(prefix) + path;
}

Result<ActionReference> read_repository(const Value& reference) {
  const std::string type = to_lower(reference["repositoryType"].string());
  const std::string& path = reference["path"].string();
  if (type == "self") return parse_action_reference(with_prefix("./", path));
  if (type == "selfrepository") return parse_action_reference(with_prefix("$/", path));
  if (type != "github") return not_implemented("repository type", reference["repositoryType"]);
  return parse_action_reference(fmt::format("{}{}{}@{}", reference["name"].string(),
                                            path.empty() ? "" : "/", path,
                                            reference["ref"].string()));
}

Result<> read_action(const Value& source, Step& step) {
  const Value& reference = source["reference"];
  TRY_ASSIGN(Template inputs, read_template_token(source["inputs"]));
  const int type = read_enum(reference["type"], {"", "repository", "containerRegistry", "script"});
  if (type == script_reference) {
    step.script = inputs["script"];
    step.shell = inputs["shell"];
    step.working_directory = inputs["workingDirectory"];
    return {};
  }
  step.kind = Step::Kind::action;
  step.with = std::move(inputs);
  if (type == image_reference) {
    TRY_ASSIGN(step.uses,
               parse_action_reference(with_prefix("docker://", reference["image"].string())));
    return {};
  }
  if (type != repository_reference) return not_implemented("reference type", reference["type"]);
  TRY_ASSIGN(step.uses, read_repository(reference));
  return {};
}

Result<> read_control(const Value& source, Step& step) {
  constexpr Step::Kind kinds[] = {Step::Kind::wait, Step::Kind::wait_all, Step::Kind::cancel};
  const int type = read_enum(source["controlType"], {"wait", "wait-all", "cancel"});
  if (type < 0) return not_implemented("control step", source["controlType"]);
  step.kind = kinds[type];
  step.condition = "always()";
  step.targets = source["stepIds"].strings();
  return {};
}

Result<Step> read_step(const Value& source) {
  const std::string& context_name = source["contextName"].string();
  Step step{.id = context_name.empty() ? source["name"].string() : context_name,
            .key = source["id"].string(),
            .background = source["background"].boolean()};
  if (step.key.empty()) return fail("it has no id");
  if (!trim(source["condition"].string()).empty()) step.condition = source["condition"].string();
  if (source["enabled"].is_boolean() && !source["enabled"].boolean()) step.condition = "false";
  const Value& name = source["displayNameToken"];
  TRY_ASSIGN(step.name, read_template_token(name.is_null() ? source["displayName"] : name));
  TRY_ASSIGN(step.env, read_template_token(source["environment"]));
  TRY_ASSIGN(step.continue_on_error, read_template_token(source["continueOnError"]));
  TRY_ASSIGN(step.timeout_minutes, read_template_token(source["timeoutInMinutes"]));

  const int type = read_enum(source["type"], {"", "", "", "", "action", "backgroundStepControl"});
  if (type != action_step && type != control_step) {
    return not_implemented("step type", source["type"]);
  }
  TRY(type == action_step ? read_action(source, step) : read_control(source, step));
  return step;
}

// A control step may name its steps by their ids or by their GUIDs. Gives the GUIDs.
std::vector<std::string> resolve_targets(Step& control, const std::vector<Step>& earlier) {
  std::vector<std::string> keys;
  for (const Step& step : earlier) {
    if (!step.background) continue;
    const auto target = std::ranges::find_if(control.targets, [&](const std::string& name) {
      return equals_ignoring_case(name, step.id) || equals_ignoring_case(name, step.key);
    });
    if (target != control.targets.end()) *target = step.id;
    if (target != control.targets.end() || control.kind == Step::Kind::wait_all) {
      keys.push_back(step.key);
    }
  }
  return keys;
}

StepTraits traits_of(const Step& step, const Value& source) {
  StepTraits traits{.reference_name = source["name"].string(),
                    .background = step.background,
                    .control_type = to_lower(source["controlType"].string()),
                    .parallel_group = source["parallelGroupId"].string()};
  if (step.kind == Step::Kind::run) {
    const bool named = step.shell.kind == Template::Kind::literal;
    const std::string shell = named ? step.shell.value.string() : "";
    traits.type = "run";
    traits.action_name = shell.empty() ? "sh" : shell.substr(0, shell.find(' '));
  } else if (step.kind == Step::Kind::action) {
    const std::string uses = to_string(step.uses);
    traits.action_name = step.uses.ref.empty() ? uses : uses.substr(0, uses.rfind('@'));
    traits.ref = step.uses.ref;
  }
  return traits;
}

}  // namespace

Result<MessageSteps> read_message_steps(const Value& steps) {
  if (!steps.is_array()) return fail("it has no list of steps");
  MessageSteps read;
  for (const Value& source : steps.array()) {
    auto step = read_step(source);
    if (!step) return fail("step {}: {}", read.steps.size() + 1, step.error().message);
    StepTraits traits = traits_of(*step, source);
    traits.controlled_steps = resolve_targets(*step, read.steps);
    read.traits.emplace(step->key, std::move(traits));
    read.steps.push_back(std::move(*step));
  }
  return read;
}

}  // namespace gpu_runner
