#include "agent/log/workflow_command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Kind = WorkflowCommand::Kind;

// In the order of Kind.
constexpr auto names = std::to_array<std::string_view>(
    {"add-mask", "add-matcher", "add-path", "debug", "echo", "endgroup", "error", "group", "notice",
     "remove-matcher", "save-state", "set-env", "set-output", "stop-commands", "warning"});
static_assert(names.size() == static_cast<std::size_t>(Kind::warning) + 1);

// What tells the two forms apart. The escapes list the characters that are written as %XX.
struct Syntax {
  std::string_view close;
  char separator;
  std::string_view data_escapes;
  std::string_view property_escapes;
};

constexpr Syntax current_syntax{"::", ',', "\r\n%", "\r\n:,%"};
constexpr Syntax old_syntax{"]", ';', ";\r\n]%", ";\r\n]%"};

struct Parts {
  std::string_view name;
  std::string_view properties;
  std::string_view data;
};

std::optional<Parts> divide(std::string_view after_opening, const Syntax& syntax) {
  const auto close = after_opening.find(syntax.close);
  if (close == std::string_view::npos) return std::nullopt;
  const std::string_view header = after_opening.substr(0, close);
  const std::string_view name = header.substr(0, header.find(' '));
  return Parts{name, header.substr(std::min(name.size() + 1, header.size())),
               after_opening.substr(close + syntax.close.size())};
}

std::optional<Parts> current_form(std::string_view line) {
  while (!line.empty() && (line.front() == ' ' || (line.front() >= '\t' && line.front() <= '\r'))) {
    line.remove_prefix(1);
  }
  if (!line.starts_with("::")) return std::nullopt;
  auto parts = divide(line.substr(2), current_syntax);
  if (parts) parts->properties = trim(parts->properties);
  return parts;
}

std::optional<Parts> old_form(std::string_view line) {
  const auto opening = line.find("##[");
  if (opening == std::string_view::npos) return std::nullopt;
  return divide(line.substr(opening + 3), old_syntax);
}

std::optional<Kind> kind_named(std::string_view name) {
  for (std::size_t kind = 0; kind < names.size(); ++kind) {
    if (equals_ignoring_case(names[kind], name)) return static_cast<Kind>(kind);
  }
  return std::nullopt;
}

// The percent sign is last among the escapes, so that "%250A" gives "%0A".
std::string unescape(std::string_view text, std::string_view escapes) {
  std::string plain(text);
  if (!contains(text, "%")) return plain;
  for (const char c : escapes) {
    plain = replace_all(plain, fmt::format("%{:02X}", static_cast<int>(c)), {&c, 1});
  }
  return plain;
}

std::optional<WorkflowCommand> to_command(const std::optional<Parts>& parts, const Syntax& syntax) {
  const auto kind = parts ? kind_named(parts->name) : std::nullopt;
  if (!kind) return std::nullopt;
  WorkflowCommand command{.kind = *kind, .data = unescape(parts->data, syntax.data_escapes)};
  for (const std::string& property : split(parts->properties, syntax.separator)) {
    const auto equals = property.find('=');
    if (equals == 0 || equals >= property.size() - 1) continue;
    command.properties.set(property.substr(0, equals),
                           unescape(property.substr(equals + 1), syntax.property_escapes));
  }
  return command;
}

}  // namespace

std::optional<WorkflowCommand> parse_workflow_command(std::string_view line) {
  if (auto command = to_command(current_form(line), current_syntax)) return command;
  return to_command(old_form(line), old_syntax);
}

std::string_view to_string(WorkflowCommand::Kind kind) {
  return names[static_cast<std::size_t>(kind)];
}

bool is_safe_stop_token(std::string_view token) {
  return !token.empty() && !kind_named(token) && !equals_ignoring_case(token, "pause-logging");
}

bool resumes_commands(std::string_view line, std::string_view token) {
  const auto is_token = [&](const std::optional<Parts>& parts) {
    return parts && equals_ignoring_case(parts->name, token);
  };
  return is_token(current_form(line)) || is_token(old_form(line));
}

std::optional<std::string> escape_action_markers(std::string_view line) {
  if (line.find('#') == std::string_view::npos) return std::nullopt;
  if (!contains(line, "##[start-action") && !contains(line, "##[end-action")) return std::nullopt;
  return replace_all(replace_all(line, "##[start-action", "##[\\start-action"), "##[end-action",
                     "##[\\end-action");
}

}  // namespace gpu_runner
