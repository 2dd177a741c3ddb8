#include "agent/checkout/git_program.hpp"

#include "agent/git/access.hpp"
#include "agent/git/config_file.hpp"
#include "agent/git/library.hpp"
#include "agent/git/single_commit.hpp"
#include "agent/steps/run_locally.hpp"
#include "support/regular_file.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::chrono::seconds stop_grace(1);
constexpr std::size_t longest_output = 64 * kib;

Result<> add_access(const CheckoutTask& task, const CheckoutSettings& settings,
                    const fs::path& scratch, Environment& environment) {
  if (!settings.ssh.command.empty()) environment["GIT_SSH_COMMAND"] = settings.ssh.command;
  const auto server = git::parse_repository_url(settings.server);
  if (!server) return {};
  if (settings.ssh.key.empty()) {
    const auto [key, value] = git::https_instead_of_ssh(*server);
    git::add_setting(environment, key, value);
  }
  if (!settings.token.empty()) {
    // An empty value drops the header that an earlier checkout has left.
    for (const auto& value : {std::string(), git::authorization_header(settings.token)}) {
      git::add_setting(environment, git::server_setting(*server, "extraheader"), value);
    }
  }
  if (task.origin.ca_pem.empty()) return {};
  git::add_setting(environment, git::server_setting(*server, "sslCAInfo"), scratch / "ca.pem");
  return git::write_ca_bundle(scratch / "ca.pem", task.origin.ca_pem);
}

Failure explain(const std::string& command, std::string_view output) {
  const bool damage = contains(output, "corrupt") || contains(output, "unable to read sha1") ||
                      contains(output, "inflate:");
  return fail("git {} failed: {}{}", command, trim(utf8_prefix(output, 2 * kib)),
              damage ? git::damage_note : "");
}

Result<> set_sparse_patterns(const CheckoutTask& task, const CheckoutSettings& settings) {
  if (settings.sparse_patterns.empty()) {
    TRY(run_git(task, settings, {"sparse-checkout", "disable"}));
    return git::unset_config(settings.git_folder / "config", "extensions.worktreeConfig");
  }
  if (settings.sparse_cone) {
    std::vector<std::string> arguments{"sparse-checkout", "set", "--"};
    arguments.insert(arguments.end(), settings.sparse_patterns.begin(),
                     settings.sparse_patterns.end());
    TRY(run_git(task, settings, std::move(arguments)));
    return {};
  }
  TRY(git::set_config(settings.git_folder / "config", {{"core.sparseCheckout", "true"}}));
  const fs::path file = settings.git_folder / "info/sparse-checkout";
  TRY(make_folders(file.parent_path()));
  return write_file(file, fmt::format("{}\n{}\n", read_file(file).value_or(""),
                                      join(settings.sparse_patterns, "\n")));
}

Result<> install_lfs(const CheckoutTask& task, const CheckoutSettings& settings) {
  const auto installed = run_git(task, settings, {"lfs", "install", "--local"});
  if (installed) return {};
  return fail("{}; 'lfs: true' needs git-lfs on the node", installed.error().message);
}

}  // namespace

Result<std::string> run_git(const CheckoutTask& task, const CheckoutSettings& settings,
                            std::vector<std::string> arguments) {
  const std::string name = arguments.front();
  arguments.insert(arguments.begin(), "git");
  task.log("[command]" + join(arguments, " "));
  Command command{std::move(arguments), task.environment, settings.folder};
  command.environment["RUNNER_TEMP"] = task.temp;
  command.environment["GIT_TERMINAL_PROMPT"] = "0";
  command.environment["LC_ALL"] = "C";
  if (!settings.lfs) command.environment["GIT_LFS_SKIP_SMUDGE"] = "1";
  TRY_ASSIGN(const TempFolder scratch, TempFolder::make(task.temp));
  TRY(add_access(task, settings, scratch.path(), command.environment));

  std::string output;
  std::string line;
  const auto take = [&](std::string_view bytes) {
    if (output.size() < longest_output) output += bytes;
    for (const char c : bytes) {
      if (c != '\n' && c != '\r') {
        line += c;
      } else if (!line.empty()) {
        task.log(std::exchange(line, {}));
      }
    }
  };
  const StopCheck should_stop = [&] { return task.should_stop && task.should_stop(); };
  TRY_ASSIGN(const int status, run_locally(command, take, should_stop, stop_grace));
  take("\n");
  if (status == 0) return output;
  if (should_stop()) return fail("the checkout was stopped");
  return explain(name, output);
}

bool has_own_git_access(const Environment& environment) {
  std::string text;
  const auto add_file = [&](const std::string& path) {
    text += read_regular_file(path, mib).value_or("");
  };
  for (const auto& [name, value] : environment) {
    if (name.starts_with("GIT_CONFIG_KEY_") || name == "GIT_CONFIG_PARAMETERS") text += value;
    if (name == "GIT_CONFIG_GLOBAL") add_file(value);
    if (name == "XDG_CONFIG_HOME") add_file(value + "/git/config");
    if (name != "HOME") continue;
    add_file(value + "/.gitconfig");
    add_file(value + "/.config/git/config");
  }
  text = to_lower(text);
  return contains(text, "insteadof") || contains(text, "extraheader") ||
         contains(text, "credential");
}

bool involves_sparse_checkout(const CheckoutSettings& settings) {
  return !settings.sparse_patterns.empty() ||
         path_exists(settings.git_folder / "info/sparse-checkout");
}

Result<> write_head_with_git(const CheckoutTask& task, const CheckoutSettings& settings) {
  if (settings.lfs) TRY(install_lfs(task, settings));
  if (involves_sparse_checkout(settings)) TRY(set_sparse_patterns(task, settings));
  TRY(run_git(task, settings, {"checkout", "--quiet", "--force"}));
  return {};
}

Result<> pull_lfs_files(const CheckoutTask& task, const CheckoutSettings& settings) {
  // In a sparse checkout git has just fetched those that are inside it.
  if (!settings.lfs || !settings.sparse_patterns.empty()) return {};
  TRY(install_lfs(task, settings));
  TRY(run_git(task, settings, {"lfs", "pull", "origin"}));
  return {};
}

}  // namespace gpu_runner
