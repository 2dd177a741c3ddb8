#include "protocol/workflow/inputs.hpp"

#include <algorithm>
#include <cmath>

#include "protocol/workflow/yaml.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Type = InputDeclaration::Type;

// Only a string input can tell an empty value from none.
bool counts_as_given(const InputDeclaration& input, const Value* value) {
  return value != nullptr && (input.type == Type::string || !to_text(*value).empty());
}

Value zero_of(Type type) {
  if (type == Type::boolean) return false;
  if (type == Type::number) return 0;
  return "";
}

Result<Value> default_of(const InputDeclaration& input, const Scope& scope) {
  TRY_ASSIGN(const Value value, evaluate(input.default_value, scope));
  if (to_text(value).empty()) return zero_of(input.type);
  // The author's default need not be one of the options.
  if (input.type == Type::choice) return to_text(value);
  return convert_input(input, value);
}

// The inputs context, as good as it gets, and all that is wrong with it.
struct Binding {
  Object inputs;
  std::vector<std::string> problems;

  [[nodiscard]] Result<Object> checked() const {
    if (problems.empty()) return inputs;
    return bad_input("{}", join(problems, "\n"));
  }
};

Binding bind_inputs(const std::vector<InputDeclaration>& declarations, const Object& given,
                    const Scope& scope) {
  Binding binding;
  std::vector<std::string> names;
  for (const auto& input : declarations) {
    names.push_back(input.name);
    const Value* value = given.find(input.name);
    if (input.required && value == nullptr && !input.default_value.present()) {
      binding.problems.push_back(
          fmt::format("Input '{}' is required, but not provided", input.name));
    }
    const auto typed =
        counts_as_given(input, value) ? convert_input(input, *value) : default_of(input, scope);
    if (!typed) binding.problems.push_back(typed.error().message);
    binding.inputs.set(input.name, typed.value_or(given[input.name]));
  }
  for (const auto& [name, value] : given) {
    if (binding.inputs.find(name) != nullptr) continue;
    auto advice = did_you_mean(name, names);
    if (advice.empty()) advice = names.empty() ? "; it has none" : "; it has " + join(names, ", ");
    binding.problems.push_back(
        fmt::format("Input '{}' is not defined in the workflow{}", name, advice));
    binding.inputs.set(name, value);
  }
  return binding;
}

}  // namespace

Result<Value> convert_input(const InputDeclaration& input, const Value& value) {
  if (value.is_array() || value.is_object()) {
    return bad_input("Input '{}' cannot be a sequence or a mapping; toJSON() makes a text of one",
                     input.name);
  }
  auto text = to_text(value);
  if (input.type == Type::boolean) {
    if (const auto boolean = parse_yaml_boolean(text)) return *boolean;
    return bad_input("Input '{}' must be true or false, not '{}'", input.name, text);
  }
  if (input.type == Type::number) {
    const auto number = value.is_number() ? value.number() : parse_yaml_number(text);
    if (number && std::isfinite(*number)) return *number;
    return bad_input("Input '{}' must be a number, not '{}'", input.name, text);
  }
  if (input.type == Type::choice && std::ranges::find(input.options, text) == input.options.end()) {
    return bad_input("Input '{}' must be one of {}, not '{}'", input.name,
                     join(input.options, ", "), text);
  }
  return text;
}

Result<Object> dispatch_inputs(const Workflow& workflow, const Object& given) {
  return bind_inputs(workflow.dispatch_inputs, given, {}).checked();
}

Object accepted_dispatch_inputs(const Workflow& workflow, const Object& given) {
  return bind_inputs(workflow.dispatch_inputs, given, {}).inputs;
}

Result<Object> call_inputs(const Workflow& called, const Object& given, const Scope& scope) {
  return bind_inputs(called.call_inputs, given, scope).checked();
}

Object accepted_call_inputs(const Workflow& called, const Object& given, const Scope& scope) {
  return bind_inputs(called.call_inputs, given, scope).inputs;
}

Result<Object> call_secrets(const Workflow& called, const WorkflowCall& call, const Object& given,
                            const Object& own) {
  if (call.inherit_secrets) return own;
  Object secrets;
  for (const char* token : {"GITHUB_TOKEN", "GITEA_TOKEN", "FORGEJO_TOKEN"}) {
    if (const Value* value = own.find(token)) secrets.set(token, *value);
  }
  Object declared;
  for (const auto& secret : called.call_secrets) {
    declared.set(secret.name, {});
    if (secret.required && given.find(secret.name) == nullptr) {
      return bad_input("Secret '{}' is required, but not provided", secret.name);
    }
  }
  for (const auto& [name, value] : given) {
    if (declared.find(name) == nullptr)
      return bad_input("Secret '{}' is not defined in the workflow", name);
    if (value.is_array() || value.is_object())
      return bad_input("Secret '{}' cannot be a sequence or a mapping", name);
    secrets.set(name, to_text(value));
  }
  return secrets;
}

}  // namespace gpu_runner
