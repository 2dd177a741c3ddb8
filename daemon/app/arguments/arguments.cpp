#include "daemon/app/arguments/arguments.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <csignal>

#include "config/load.hpp"
#include "daemon/app/arguments/command_set.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/node/network.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/state_folder.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

bool takes_secret(std::string_view option) {
  return option == "--secret" || option == "--token" || option == "--jitconfig";
}

// The others must also work for a user who may not read the proxy's password. `serve` sets
// the network up by itself, as it must again at each reload.
bool connects(std::string_view command) {
  constexpr auto commands = std::to_array<std::string_view>(
      {"run", "plan", "register", "unregister", "import", "doctor", "attach", "selftest"});
  return std::ranges::count(commands, command) > 0;
}

class CommandLine {
 public:
  CommandLine()
      : app_("Runs GitHub Actions jobs on a GPU node, each on GPUs of its own.", "gpu-runner") {
    app_.set_version_flag("--version",
                          fmt::format("gpu-runner {} ({})", version(), version_commit()));
    app_.require_subcommand(0, 1);
    app_.footer(
        "Example:\n  gpu-runner run .github/workflows/ci.yml\n\n"
        "'gpu-runner help COMMAND' describes a command.");
    add_common_options(app_);
    const AddCommand add = std::bind_front(&CommandLine::add_command, this);
    add_workflow_commands(add);
    add_forge_commands(add);
    add_node_commands(add);
    add_job_commands(add);
    add_config_commands();
    add_help_command();
  }

  Result<int> run(std::vector<std::string> arguments) {
    std::ranges::reverse(arguments);
    try {
      app_.parse(arguments);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ExtrasError&) {
      return refuse_extra_argument();
    } catch (const CLI::ParseError& error) {
      return bad_input("{}; see '{} --help'", error.what(), command_name());
    }
    if (app_.get_subcommands().empty()) return bad_input("no command was given\n\n{}", app_.help());
    if (&chosen() == help_) return print_help();
    // It reports the mistakes that keep any other command from starting.
    if (&chosen() == config_check_) return config_check_command(bare_invocation(), config_);
    // It needs nothing of this machine, which may be no node.
    if (chosen().get_name() == "fleet") return actions_.at(&chosen())(bare_invocation());
    TRY_ASSIGN(const Invocation invocation, make_invocation());
    if (connects(chosen().get_name())) {
      TRY_ASSIGN(NodeNetwork network, read_network(invocation.settings.network));
      set_node_network(std::move(network));
    }
    return actions_.at(&chosen())(invocation);
  }

 private:
  void add_common_options(CLI::App& app) {
    const std::string group = "Common options";
    app.add_option("--config", config_, "Settings file")->type_name("FILE")->group(group);
    app.add_option("--state-dir", state_folder_, "Folder for everything stored")
        ->type_name("DIR")
        ->group(group);
    app.add_option("--machine", machine_, "Simulate the machine in an hwloc XML file or KFD folder")
        ->type_name("PATH")
        ->group(group);
    app.add_flag("--json", json_, "Print one JSON document")->group(group);
  }

  CLI::App& add_command(const std::string& name, const std::string& purpose,
                        const std::string& example, CommandAction action) {
    return add_command_to(app_, name, purpose, example, std::move(action));
  }

  CLI::App& add_command_to(CLI::App& parent, const std::string& name, const std::string& purpose,
                           const std::string& example, CommandAction action) {
    CLI::App& command = *parent.add_subcommand(name, purpose);
    command.footer("Example:\n  " + example);
    add_common_options(command);
    actions_[&command] = std::move(action);
    return command;
  }

  void add_config_commands() {
    CLI::App& config =
        add_command("config", "Check or show the settings", "sudo gpu-runner config check",
                    [](const Invocation&) -> Result<int> {
                      return bad_input("'gpu-runner config' needs 'check' or 'show' after it");
                    });
    config.require_subcommand(0, 1);
    config_check_ = &add_command_to(
        config, "check", "Check the settings, the files that they name, and that the pools fit",
        "sudo gpu-runner config check --config new.toml", nullptr);
    add_command_to(config, "show", "Print every setting in effect, without secrets",
                   "sudo gpu-runner config show", config_show_command);
  }

  void add_help_command() {
    help_ = &add_command("help", "Describe a command, or list them all",
                         "gpu-runner help config check", nullptr);
    help_->add_option("COMMAND", help_words_, "Its name")->type_name("");
  }

  [[nodiscard]] std::vector<std::string> commands_below(const CLI::App& parent) const {
    std::vector<std::string> names;
    for (const auto& entry : actions_) {
      if (entry.first->get_parent() == &parent) names.push_back(entry.first->get_name());
    }
    return names;
  }

  [[nodiscard]] Result<int> print_help() const {
    const CLI::App* command = &app_;
    std::vector<std::string> arguments;
    for (const std::string& word : help_words_) {
      const auto known = commands_below(*command);
      arguments.push_back(word);
      // Its help covers its actions, as for `gpus quarantine`, and the parser checks the word.
      if (command->get_option_no_throw("ACTION") != nullptr) break;
      if (known.empty()) {
        return bad_input("too many arguments; see 'gpu-runner help {}'", command->get_name());
      }
      if (std::ranges::count(known, word) == 0) {
        const std::string suggestion = did_you_mean(word, known);
        return bad_input("there is no command '{}'{}", word,
                         suggestion.empty() ? "; there are " + join(known, ", ") : suggestion);
      }
      command = command->get_subcommand(word);
    }
    arguments.emplace_back("--help");
    return CommandLine().run(std::move(arguments));
  }

  [[nodiscard]] const CLI::App& chosen() const {
    const CLI::App* command = &app_;
    while (!command->get_subcommands().empty()) {
      command = command->get_subcommands().front();
    }
    return *command;
  }

  [[nodiscard]] std::string command_name() const {
    std::string name = chosen().get_name();
    for (const auto* above = chosen().get_parent(); above != nullptr; above = above->get_parent()) {
      name = fmt::format("{} {}", above->get_name(), name);
    }
    return name;
  }

  // Shows no value, because a mistyped option may carry a secret.
  Failure refuse_extra_argument() const {
    const auto extras = app_.remaining(true);
    const std::string word =
        extras.empty() ? "" : extras.front().substr(0, extras.front().find('='));
    std::vector<std::string> known;
    if (word.starts_with('-')) {
      for (const CLI::Option* option : chosen().get_options()) {
        known.push_back(option->get_name());
      }
      return bad_input("'{}' has no option '{}'{}", command_name(), word, advice(word, known));
    }
    known = commands_below(chosen());
    if (known.empty()) return bad_input("too many arguments; see '{} --help'", command_name());
    return bad_input("there is no command '{}'{}", word, advice(word, known));
  }

  [[nodiscard]] std::string advice(const std::string& word,
                                   const std::vector<std::string>& known) const {
    const std::string suggestion = did_you_mean(word, known);
    return suggestion.empty() ? fmt::format("; see '{} --help'", command_name()) : suggestion;
  }

  // With the default settings.
  [[nodiscard]] Invocation bare_invocation() const {
    const fs::path state = state_folder_.empty() ? default_state_folder() : fs::path(state_folder_);
    return {{}, fs::absolute(state), machine_, json_};
  }

  [[nodiscard]] Result<Invocation> make_invocation() const {
    Invocation invocation = bare_invocation();
    TRY(refuse_newer_state_folder(invocation.state_folder));
    const Result<> loaded = add_settings(invocation);
    if (loaded) return invocation;
    if (needs_settings(invocation.state_folder)) return Failure(loaded.error());
    print_warning("the settings are wrong, and no daemon can start with them: " +
                  loaded.error().message);
    return invocation;
  }

  [[nodiscard]] Result<> add_settings(Invocation& invocation) const {
    TRY_ASSIGN(invocation.settings_text, read_settings(config_));
    TRY_ASSIGN(invocation.settings, interpret_settings(invocation.settings_text));
    return {};
  }

  // A daemon that refused wrong settings runs on, and the operator must still be able to tend it.
  [[nodiscard]] bool needs_settings(const fs::path& state_folder) const {
    const std::string& name = chosen().get_name();
    if (name == "logs" || name == "history" || name == "report") return false;
    if (name == "drain" || name == "resume") {
      // Which GPU a number means depends on node.gpus.
      const auto is_number = [](const std::string& gpu) { return parse_integer(gpu).has_value(); };
      return std::ranges::any_of(chosen().get_option("GPU")->results(), is_number);
    }
    const bool is_action = name == "gpus" && chosen().count("ACTION") > 0;
    const bool asks_daemon = name == "status" || name == "cancel" || name == "web" || is_action;
    return !asks_daemon || !is_daemon_running(state_folder);
  }

  CLI::App app_;
  std::map<const CLI::App*, CommandAction> actions_;
  const CLI::App* config_check_ = nullptr;
  CLI::App* help_ = nullptr;
  std::vector<std::string> help_words_;
  std::string config_;
  std::string state_folder_;
  std::string machine_;
  bool json_ = false;
};

}  // namespace

void outlive_closed_output() {
  std::signal(SIGPIPE, SIG_IGN);
}

std::vector<std::string> take_arguments(int count, char** values) {
  std::vector<std::string> arguments(values + std::min(count, 1), values + count);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string& argument = arguments[index];
    const auto equals = argument.find('=');
    char* original = values[index + 1];
    if (index > 0 && takes_secret(arguments[index - 1])) {
      std::fill_n(original, argument.size(), '*');
    } else if (equals != std::string::npos && takes_secret(argument.substr(0, equals))) {
      std::fill(original + equals + 1, original + argument.size(), '*');
    }
  }
  return arguments;
}

Result<int> run_command_line(std::vector<std::string> arguments) {
  return CommandLine().run(std::move(arguments));
}

}  // namespace gpu_runner
