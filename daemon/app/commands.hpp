// The commands, one function each. A command returns its exit status, or an Error that main prints.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/load.hpp"
#include "config/settings.hpp"
#include "daemon/node/history/history.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// What the options common to all commands amount to.
struct Invocation {
  Settings settings;
  // Absolute; it may not exist yet.
  fs::path state_folder;
  // Empty for the real machine.
  fs::path machine;
  // Standard output carries one JSON document and nothing else.
  bool json = false;
  // What `settings` were made from.
  SettingsText settings_text;
};

// For `run` and `plan`. Lists hold the options' texts as typed.
struct WorkflowOptions {
  std::string file;
  std::string event = "push";
  std::string payload;
  std::vector<std::string> jobs;
  std::vector<std::string> inputs;
  std::vector<std::string> secrets;
  std::vector<std::string> secret_files;
  std::vector<std::string> vars;
  std::vector<std::string> maps;
  std::vector<std::string> matrix;
  std::string ca_file;
  bool dirty = false;
  // Where the artifacts are copied to at the end; empty to leave them in the state folder.
  std::string artifacts;
  bool debug_on_failure = false;
  std::vector<std::string> debug_keys;
};

struct RegisterOptions {
  std::string url;
  // Already read from standard input if it was "-".
  std::string token;
  // "credential:NAME", if that is where the token came from.
  std::string token_credential;
  // "github", "gitea", or empty to detect it.
  std::string forge;
  std::string name;
  std::vector<std::string> labels;
  std::string ca_file;
  // For Gitea under Slurm.
  std::string queue_token;

  // The rest is for GitHub alone.
  std::string group;
  bool replace = false;
  // A GitHub App, in place of the token.
  std::string app_id;
  std::string app_installation;
  std::string app_key_file;
};

struct UnregisterOptions {
  // Either chooses among several registrations.
  std::string url;
  std::string name;
  // For deleting runners on GitHub.
  std::string token;
  // Leaves the forge as it is.
  bool local = false;
};

struct ImportOptions {
  std::vector<std::string> folders;
  // For every runner, in place of what its variables say.
  std::optional<int> gpus;
  // For reading the labels, which only GitHub has.
  std::string token;
  std::string ca_file;
};

struct DoctorOptions {
  // Whether a node without a registration with GitHub is an error.
  bool github = false;
  // For a trial runner, where the registration holds no credential to make one.
  std::string token;
};

struct QuarantineOptions {
  // "quarantine", "release" or "reset".
  std::string action;
  std::string gpu;
  std::string reason;
};

struct ServeOptions {
  std::string ca_file;
  // The one identity to serve, in place of the registrations, and the pool of its job.
  std::string jit_config;
  std::string pool;
};

Result<int> run_command(const Invocation& invocation, const WorkflowOptions& options);
Result<int> plan_command(const Invocation& invocation, const WorkflowOptions& options);
// Of the options it reads `inputs` and `vars`.
Result<int> suggest_command(const Invocation& invocation, const std::vector<std::string>& paths,
                            const WorkflowOptions& options);
Result<int> eval_command(const std::string& expression, const std::string& contexts_file);
Result<int> gpus_command(const Invocation& invocation, std::optional<int> place);
Result<int> quarantine_command(const Invocation& invocation, const QuarantineOptions& options);
Result<int> register_command(const Invocation& invocation, const RegisterOptions& options);
Result<int> unregister_command(const Invocation& invocation, const UnregisterOptions& options);
Result<int> import_command(const Invocation& invocation, const ImportOptions& options);
Result<int> doctor_command(const Invocation& invocation, const DoctorOptions& options);
Result<int> serve_command(const Invocation& invocation, const ServeOptions& options);
// What `serve` goes on as after a reload.
Result<int> serve_as_successor();
Result<int> reload_command(const Invocation& invocation);
Result<int> status_command(const Invocation& invocation);
struct GcOptions {
  bool dry_run = false;
  // The caches to empty, of all repositories or of this one.
  std::vector<std::string> emptied;
  std::string repository;
};
Result<int> gc_command(const Invocation& invocation, const GcOptions& options);
struct LogsOptions {
  std::string job;
  bool follow = false;
  // A number or a name. Empty for all steps.
  std::string step;
  bool failed = false;
};
Result<int> logs_command(const Invocation& invocation, const LogsOptions& options);
Result<int> attach_command(const Invocation& invocation, const std::string& job,
                           const std::vector<std::string>& words);
Result<int> cancel_command(const Invocation& invocation, const std::string& job);

struct DrainOptions {
  // As typed; none for the whole node.
  std::vector<std::string> gpus;
  std::string reason;
  bool wait = false;
};

Result<int> drain_command(const Invocation& invocation, const DrainOptions& options);
Result<int> resume_command(const Invocation& invocation, const std::vector<std::string>& gpus);

struct HistoryOptions {
  history::Filter filter;
  // As typed; it becomes filter.since.
  std::string since;
};

// Which nodes are asked, and how.
struct FleetOptions {
  // As typed.
  std::vector<std::string> nodes;
  std::string file;
  // In seconds.
  int timeout = 10;

  // For the web interface.
  std::string token_file;
  std::string ca_file;
  bool plain_http = false;

  // For SSH.
  std::string ssh_config;
  std::string remote_command;

  [[nodiscard]] bool names_nodes() const { return !nodes.empty() || !file.empty(); }
};

Result<int> fleet_command(const Invocation& invocation, const FleetOptions& options);

struct ReportOptions : HistoryOptions {
  // Rows in each list. Without it, a table has a few and --json all.
  std::optional<int> limit;
  // Without nodes, it is the report of this one.
  FleetOptions fleet;
};

// Ends only by a signal, or when nobody reads its output.
Result<int> watch_command(const Invocation& invocation);
Result<int> history_command(const Invocation& invocation, const HistoryOptions& options);
Result<int> report_command(const Invocation& invocation, const ReportOptions& options);
Result<int> web_command(const Invocation& invocation);

// Reads `file`, or the default file if that is empty, in place of the invocation's settings.
Result<int> config_check_command(const Invocation& invocation, const fs::path& file);
Result<int> config_show_command(const Invocation& invocation);

// `image` is empty for no checks in a container.
Result<int> selftest_command(const Invocation& invocation, const std::string& image);

}  // namespace gpu_runner
