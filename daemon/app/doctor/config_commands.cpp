// `config check` and `config show`.
#include <cstdlib>

#include "config/load.hpp"
#include "config/show.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/doctor/settings.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

// In the form of load_settings(): one line "FILE:LINE:COLUMN: ..." for each problem.
Result<> check_on_this_node(const Settings& settings, const Invocation& invocation,
                            const std::string& file) {
  const auto places = find_setting_places(read_typed_file(settings.file, mib).value_or(""));
  std::vector<std::string> lines;
  for (const auto& [setting, message] :
       doctor::check_settings(settings, invocation.state_folder, invocation.machine)) {
    // Most messages start with the very setting, which is closer than its table.
    auto place = places.find(message.substr(0, message.find_first_of(" :")));
    if (place == places.end() || !contains(place->first, ".")) place = places.find(setting);
    lines.push_back(place == places.end() ? message
                                          : fmt::format("{}:{}:{}: {}", file, place->second.line,
                                                        place->second.column, message));
  }
  if (lines.empty()) return {};
  return bad_input("{}", join(lines, "\n"));
}

Value problem_json(const std::string& line, const std::string& file) {
  const auto end = line.starts_with(file + ":") ? line.find(": ", file.size()) : std::string::npos;
  if (end == std::string::npos) return Object{{"line", {}}, {"column", {}}, {"message", line}};
  const auto numbers = split(line.substr(file.size() + 1, end - file.size() - 1), ':');
  return Object{{"line", parse_integer(numbers.front()).value_or(0)},
                {"column", parse_integer(numbers.back()).value_or(0)},
                {"message", line.substr(end + 2)}};
}

struct JsonWriter {
  Value operator()(const auto& plain) const { return plain; }
  Value operator()(const std::vector<int>& numbers) const {
    return Array(numbers.begin(), numbers.end());
  }
  Value operator()(const std::map<std::string, std::string>& entries) const {
    Object object(KeyCase::exact);
    for (const auto& [name, text] : entries) {
      object.set(name, text);
    }
    return object;
  }
};

Value settings_json(const std::vector<ShownTable>& tables) {
  Object document{{"pool", Array()}, {"volume", Array()}};
  for (const ShownTable& table : tables) {
    Object entries;
    for (const auto& [key, value] : table.entries) {
      entries.set(std::string(key), std::visit(JsonWriter(), value));
    }
    Array repeated = document[table.name].array();
    repeated.emplace_back(entries);
    document.set(std::string(table.name), table.repeats ? Value(repeated) : Value(entries));
  }
  return document;
}

}  // namespace

Result<int> config_check_command(const Invocation& invocation, const fs::path& file) {
  const std::string name = file.empty() ? default_settings_file() : file;
  const Result<> checked = load_settings(file).and_then(
      [&](const Settings& settings) { return check_on_this_node(settings, invocation, name); });
  if (invocation.json) {
    Array problems;
    for (const auto& line : split(checked ? "" : checked.error().message, '\n')) {
      problems.push_back(problem_json(line, name));
    }
    print_json(Object{{"ok", checked.has_value()}, {"file", name}, {"problems", problems}});
  } else if (checked) {
    Terminal(stdout).print_line(
        name + (path_exists(name) ? " is good" : " does not exist, and the defaults are good"));
  }
  TRY(checked);
  return EXIT_SUCCESS;
}

Result<int> config_show_command(const Invocation& invocation) {
  Settings settings = invocation.settings;
  const auto machine =
      discover_owned_machine(invocation.machine, settings.node, invocation.state_folder);
  // Written pools can be shown on any machine.
  if (settings.pools.empty()) TRY(machine);
  TRY_ASSIGN(settings.pools, pools_in_force(settings, machine.value_or(Machine())));
  const auto tables = show_settings(std::move(settings));
  if (invocation.json) {
    print_json(settings_json(tables));
  } else {
    Terminal(stdout).print_line(to_toml(tables));
  }
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
