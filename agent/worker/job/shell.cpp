#include "agent/worker/job/shell.hpp"

#include <algorithm>
#include <array>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct KnownShell {
  std::string_view name;
  std::string_view argument_template;
  std::string_view extension;
};

constexpr auto known_shells = std::to_array<KnownShell>({
    {"bash", "--noprofile --norc -e -o pipefail {0}", ".sh"},
    {"sh", "-e {0}", ".sh"},
    {"python", "{0}", ".py"},
    {"pwsh", R"(-command ". '{0}'")", ".ps1"},
    {"powershell", R"(-command ". '{0}'")", ".ps1"},
});

// Stands for the script's path while the arguments are split. No argument can hold it.
constexpr std::string_view path_marker("\0", 1);

Result<std::string> expand_braces(std::string_view format) {
  std::string text;
  for (std::string_view rest = format; !rest.empty();) {
    if (rest.starts_with("{0}")) {
      text += path_marker;
      rest.remove_prefix(3);
      continue;
    }
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (!doubled && (rest.front() == '{' || rest.front() == '}')) {
      return fail(
          "Invalid shell option '{}'. Write '{{0}}' for the script, and double every other "
          "brace",
          format);
    }
    text += rest.front();
    rest.remove_prefix(doubled ? 2 : 1);
  }
  return text;
}

// Before a double quote, two backslashes give one, and a last odd one makes the quote ordinary.
void take_backslashes(std::string_view& rest, std::string& argument) {
  const std::size_t count = std::min(rest.find_first_not_of('\\'), rest.size());
  rest.remove_prefix(count);
  const bool before_quote = rest.starts_with('"');
  argument.append(before_quote ? count / 2 : count, '\\');
  if (before_quote && count % 2 == 1) {
    argument += '"';
    rest.remove_prefix(1);
  }
}

bool is_blank(char c) {
  return c == ' ' || c == '\t';
}

std::string take_argument(std::string_view& rest) {
  std::string argument;
  bool quoted = false;
  while (!rest.empty() && (quoted || !is_blank(rest.front()))) {
    if (rest.front() == '\\') {
      take_backslashes(rest, argument);
    } else if (quoted && rest.starts_with("\"\"")) {
      argument += '"';
      rest.remove_prefix(2);
    } else if (rest.front() == '"') {
      quoted = !quoted;
      rest.remove_prefix(1);
    } else {
      argument += rest.front();
      rest.remove_prefix(1);
    }
  }
  return argument;
}

}  // namespace

Result<Shell> parse_shell(std::string_view shell, DefaultShell fallback) {
  if (shell.empty()) return Shell{fallback == DefaultShell::bash ? "bash" : "sh", "-e {0}", ".sh"};
  const std::string_view program = shell.substr(0, shell.find(' '));
  Shell parsed{std::string(program),
               std::string(shell.substr(std::min(program.size() + 1, shell.size())))};
  for (const auto& known : known_shells) {
    if (!equals_ignoring_case(known.name, program)) continue;
    parsed.extension = known.extension;
    if (parsed.argument_template.empty()) parsed.argument_template = known.argument_template;
  }
  if (program.empty() || !contains(parsed.argument_template, "{0}") ||
      contains(shell, path_marker)) {
    return fail(
        "Invalid shell option. Shell must be a valid built-in (bash, sh, cmd, powershell, pwsh) or "
        "a format string containing '{{0}}'");
  }
  return parsed;
}

std::string wrap_script(const Shell& shell, std::string_view script) {
  if (shell.extension != ".ps1") return std::string(script);
  return fmt::format(
      "$ErrorActionPreference = 'stop'\n{}\n"
      "if ((Test-Path -LiteralPath variable:\\LASTEXITCODE)) {{ exit $LASTEXITCODE }}",
      script);
}

Result<std::vector<std::string>> shell_arguments(const Shell& shell, std::string_view script_path) {
  TRY_ASSIGN(const std::string line, expand_braces(shell.argument_template));
  std::vector<std::string> arguments = split_arguments(line);
  for (auto& argument : arguments) {
    argument = replace_all(argument, path_marker, script_path);
  }
  return arguments;
}

std::vector<std::string> split_arguments(std::string_view text) {
  std::vector<std::string> arguments;
  while (!text.empty()) {
    if (is_blank(text.front())) {
      text.remove_prefix(1);
    } else {
      arguments.push_back(take_argument(text));
    }
  }
  return arguments;
}

}  // namespace gpu_runner
