// The options of the commands that deal with forges.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstring>
#include <iostream>
#include <sstream>

#include "config/credentials.hpp"
#include "daemon/app/arguments/command_set.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

constexpr const char* jit_variable = "ACTIONS_RUNNER_INPUT_JITCONFIG";

// Replaces "-" with a line of standard input, and "credential:NAME" with its content.
Result<> resolve_secret(std::string_view option, std::string& value) {
  if (names_credential(value)) {
    TRY_ASSIGN(value, resolve_credential(value));
    return {};
  }
  const bool is_piped = value == "-";
  if (is_piped) std::getline(std::cin, value);
  value = std::string(unquoted(decode_typed_text(value)));
  if (is_piped && (value.empty() || value == "-")) {
    return bad_input("{} - reads the first line of standard input, which was empty", option);
  }
  if (std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; })) return {};
  return bad_input(
      "{} holds an invisible or non-ASCII character, which no token has; copy it again as plain "
      "text",
      option);
}

// Standard input is decoded as a whole, since it may be UTF-16.
Result<> read_both_tokens(RegisterOptions& options) {
  std::istringstream words(decode_typed_text(read_all(STDIN_FILENO, mib).value_or("")));
  if (std::string more; words >> options.token >> options.queue_token && !(words >> more))
    return {};
  return bad_input(
      "--token - and --queue-token - read two lines of standard input: the registration token, and "
      "then the access token");
}

// It is wiped, so that neither a child nor /proc shows it.
std::string take_jit_variable() {
  char* value = std::getenv(jit_variable);
  if (value == nullptr) return "";
  std::string config = value;
  std::memset(value, '*', config.size());
  ::unsetenv(jit_variable);
  return config;
}

CLI::Option* add_token(CLI::App& command, std::string& token, const std::string& purpose) {
  return command.add_option("--token", token, purpose + "; - reads standard input")
      ->type_name("TOKEN");
}

void add_github_options(CLI::App& command, RegisterOptions& options) {
  const std::string group = "For GitHub";
  command.add_option("--group", options.group, "The runner group")->type_name("NAME")->group(group);
  command.add_flag("--replace", options.replace, "Take over runners of the same names")
      ->group(group);
  command.add_option("--app-id", options.app_id, "A GitHub App's client id, in place of --token")
      ->type_name("ID")
      ->group(group);
  command.add_option("--app-installation", options.app_installation, "Its installation's number")
      ->type_name("ID")
      ->group(group);
  command.add_option("--app-key", options.app_key_file, "Its private key")
      ->type_name("FILE")
      ->group(group);
}

void add_register(const AddCommand& add_command) {
  const auto options = std::make_shared<RegisterOptions>();
  CLI::App& command =
      add_command("register", "Register this node with a forge",
                  "gpu-runner register --url https://github.com/acme --token - < token.txt",
                  [options](const Invocation& invocation) -> Result<int> {
                    if (options->token == "-" && options->queue_token == "-")
                      TRY(read_both_tokens(*options));
                    if (names_credential(options->token))
                      options->token_credential = options->token;
                    TRY(resolve_secret("--token", options->token));
                    TRY(resolve_secret("--queue-token", options->queue_token));
                    return register_command(invocation, *options);
                  });
  command.add_option("--url", options->url, "The forge's address")->required()->type_name("URL");
  add_token(command, options->token, "A registration token, or GitHub's personal access token");
  command.add_option("--forge", options->forge, "Detected if not given")
      ->check(CLI::IsMember({"github", "gitea", "forgejo"}))
      ->type_name("");
  command.add_option("--name", options->name, "The runner's name (default: the node's)")
      ->type_name("NAME");
  command.add_option("--labels", options->labels, "Further labels for every pool")
      ->type_name("A,B")
      ->allow_extra_args(false)
      ->delimiter(',');
  command.add_option("--ca-file", options->ca_file, "Certificates to trust; remembered")
      ->type_name("FILE");
  command
      .add_option("--queue-token", options->queue_token,
                  "A user's token that reads the queue; - reads standard input, after --token")
      ->type_name("TOKEN")
      ->group("For Gitea or Forgejo under Slurm");
  add_github_options(command, *options);
}

void add_unregister(const AddCommand& add_command) {
  const auto options = std::make_shared<UnregisterOptions>();
  CLI::App& command = add_command("unregister", "Remove a registration",
                                  "gpu-runner unregister --url https://git.example.com",
                                  [options](const Invocation& invocation) -> Result<int> {
                                    TRY(resolve_secret("--token", options->token));
                                    return unregister_command(invocation, *options);
                                  });
  command.add_option("--url", options->url, "Which, if there are several")->type_name("URL");
  command.add_option("--name", options->name, "Which, if there are several")->type_name("NAME");
  CLI::Option* token =
      add_token(command, options->token, "A removal or personal token, to delete GitHub's runners");
  command.add_flag("--local", options->local, "Only forget it; leave the forge as it is")
      ->excludes(token);
}

void add_import(const AddCommand& add_command) {
  const auto options = std::make_shared<ImportOptions>();
  CLI::App& command = add_command("import", "Adopt this node's official GitHub runners",
                                  "sudo gpu-runner import /home/ci/actions-runner-*",
                                  [options](const Invocation& invocation) -> Result<int> {
                                    TRY(resolve_secret("--token", options->token));
                                    return import_command(invocation, *options);
                                  });
  command.add_option("DIR", options->folders, "Their folders")->required()->type_name("");
  command.add_option("--gpus", options->gpus, "GPUs for each job (default: as many as it had)")
      ->type_name("N");
  add_token(command, options->token, "A registration or personal token, to read their labels");
  command.add_option("--ca-file", options->ca_file, "Certificates to trust; remembered")
      ->type_name("FILE");
}

Result<int> serve(const Invocation& invocation, ServeOptions options, bool jit_option_given) {
  const std::string from_variable = take_jit_variable();
  TRY(resolve_secret("--jitconfig", options.jit_config));
  if (!jit_option_given) options.jit_config = from_variable;
  if (options.jit_config.empty() && jit_option_given) return bad_input("--jitconfig is empty");
  if (options.jit_config.empty() && !options.pool.empty()) {
    return bad_input("--pool goes with --jitconfig");
  }
  outlive_closed_output();
  return serve_command(invocation, options);
}

void add_serve(const AddCommand& add_command) {
  struct Given {
    ServeOptions options;
    const CLI::Option* jit_option = nullptr;
  };
  const auto given = std::make_shared<Given>();
  CLI::App& command =
      add_command("serve", "Take jobs from the registered forges", "sudo gpu-runner serve",
                  [given](const Invocation& invocation) {
                    return serve(invocation, given->options, given->jit_option->count() > 0);
                  });
  ServeOptions& options = given->options;
  command.add_option("--ca-file", options.ca_file, "Further certificates to trust")
      ->type_name("FILE");
  given->jit_option =
      command
          .add_option("--jitconfig", options.jit_config,
                      fmt::format("Run one job as this just-in-time runner, and exit; - reads "
                                  "standard input (default: ${})",
                                  jit_variable))
          ->type_name("B64");
  command.add_option("--pool", options.pool, "The pool of that job (default: the largest)")
      ->type_name("NAME");
}

void add_doctor(const AddCommand& add_command) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App& command = add_command("doctor", "Check the node and its forges, and say what to mend",
                                  "sudo gpu-runner doctor --github",
                                  [options](const Invocation& invocation) -> Result<int> {
                                    TRY(resolve_secret("--token", options->token));
                                    return doctor_command(invocation, *options);
                                  });
  command.add_flag("--github", options->github, "Only make each call to GitHub once");
  add_token(command, options->token, "A registration token, for a trial runner");
}

}  // namespace

void add_forge_commands(const AddCommand& add_command) {
  add_register(add_command);
  add_unregister(add_command);
  add_import(add_command);
  add_serve(add_command);
  add_command("reload", "Make the daemon read its settings and registrations anew; jobs go on",
              "sudo gpu-runner reload", reload_command);
  add_doctor(add_command);
}

}  // namespace gpu_runner
