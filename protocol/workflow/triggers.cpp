// Reads `on:`.
#include <algorithm>
#include <array>
#include <string_view>

#include "protocol/workflow/inputs.hpp"
#include "protocol/workflow/parts.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// One of the five in a `schedule` entry.
struct Field {
  int lowest = 0;
  int highest = 0;
  // For the values from `lowest` on.
  std::string_view names;
};

constexpr std::array<Field, 5> fields = {{
    {0, 59},
    {0, 23},
    {1, 31},
    {1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"},
    {0, 6, "sun mon tue wed thu fri sat"},
}};

std::optional<std::int64_t> value_of(std::string_view text, const Field& field) {
  const auto names = split(field.names, ' ');
  const auto named = std::ranges::find(names, to_lower(text));
  if (named != names.end()) return field.lowest + (named - names.begin());
  const auto number = parse_integer(text);
  if (!number || *number < field.lowest || *number > field.highest) return std::nullopt;
  return number;
}

bool is_valid_range(std::string_view text, const Field& field) {
  if (text == "*") return true;
  const auto ends = split(text, '-');
  if (ends.empty() || ends.size() > 2) return false;
  const auto first = value_of(ends.front(), field);
  const auto last = value_of(ends.back(), field);
  return first && last && *first <= *last;
}

bool is_valid_item(std::string_view text, const Field& field) {
  const auto slash = text.find('/');
  if (!is_valid_range(text.substr(0, slash), field)) return false;
  if (slash == std::string_view::npos) return true;
  const auto step = parse_integer(text.substr(slash + 1)).value_or(0);
  return step > 0 && step <= field.highest;
}

// Five fields of numbers or names, with `*`, lists, ranges and steps.
bool is_valid_cron(std::string_view text) {
  auto parts = split(text, ' ');
  std::erase(parts, "");
  return std::ranges::equal(parts, fields, [](const std::string& part, const Field& field) {
    return std::ranges::all_of(split(part, ','),
                               [&](const auto& item) { return is_valid_item(item, field); });
  });
}

using Type = InputDeclaration::Type;

Type type_named(std::string_view name) {
  if (name == "boolean") return Type::boolean;
  if (name == "number") return Type::number;
  if (name == "choice") return Type::choice;
  if (name == "environment") return Type::environment;
  return Type::string;
}

// A dispatch's form is filled with texts, so its default may be a quoted boolean.
enum class Quoting { refused, allowed };

void check_default(const InputDeclaration& input, Quoting quoting, Findings& findings) {
  const Template& fallback = input.default_value;
  if (input.type != Type::boolean || fallback.kind != Template::Kind::literal) return;
  const auto text = to_text(fallback.value);
  if (fallback.value.is_boolean()) return;
  if (quoting == Quoting::allowed && (text.empty() || convert_input(input, text))) return;
  findings.add(
      fallback.position,
      fmt::format(
          "Unexpected value '{}'; the default of a boolean input is true or false, without quotes",
          text));
}

InputDeclaration read_input(const TemplateEntry& entry, Findings& findings) {
  const Template& source = entry.value;
  InputDeclaration input{.name = entry.key.value.string(),
                         .type = type_named(source["type"].value.string()),
                         .required = source["required"].value.boolean(),
                         .default_value = source["default"]};
  for (const auto& option : source["options"].items) {
    input.options.push_back(option.value.string());
  }
  if (input.type == Type::choice && input.options.empty()) {
    findings.add(source.position, "Missing 'options' for choice input");
  }
  return input;
}

std::vector<InputDeclaration> read_inputs(const Template& inputs, Quoting quoting,
                                          Findings& findings) {
  std::vector<InputDeclaration> declarations;
  declarations.reserve(inputs.entries.size());
  for (const auto& entry : inputs.entries) {
    declarations.push_back(read_input(entry, findings));
    check_default(declarations.back(), quoting, findings);
  }
  return declarations;
}

void read_call_interface(const Template& call, Workflow& workflow, Findings& findings) {
  workflow.call_inputs = read_inputs(call["inputs"], Quoting::refused, findings);
  for (const auto& [name, secret] : call["secrets"].entries) {
    workflow.call_secrets.push_back({name.value.string(), secret["required"].value.boolean()});
  }
  workflow.call_outputs = call["outputs"];
  for (auto& output : workflow.call_outputs.entries) {
    output.value = Template(output.value["value"]);
  }
}

void check_schedule(const Template& schedule, Findings& findings) {
  for (const auto& entry : schedule.items) {
    const Template& cron = entry["cron"];
    if (!cron.present() || is_valid_cron(cron.value.string())) continue;
    findings.add(
        cron.position,
        "Invalid cron expression. Expected format: '* * * * *' (minute hour day month weekday)");
  }
}

}  // namespace

void read_triggers(const Template& on, Workflow& workflow, Findings& findings) {
  for (const auto& event : one_or_many(on)) {
    if (event.kind == Template::Kind::literal) workflow.events.push_back(event.value.string());
  }
  for (const auto& event : on.entries) {
    workflow.events.push_back(event.key.value.string());
  }
  check_schedule(on["schedule"], findings);
  workflow.dispatch_inputs =
      read_inputs(on["workflow_dispatch"]["inputs"], Quoting::allowed, findings);
  read_call_interface(on["workflow_call"], workflow, findings);
}

}  // namespace gpu_runner
