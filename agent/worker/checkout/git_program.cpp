#include "agent/worker/checkout/git_program.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "agent/git/access.hpp"
#include "agent/git/program.hpp"
#include "agent/worker/job/place.hpp"
#include "protocol/http/backoff.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::chrono::seconds stop_grace(1);
constexpr std::size_t longest_output = 64 * kib;
constexpr int most_tries = 3;

// In the words of git, curl, ssh and git-lfs.
bool is_network_fault(const Error& error) {
  constexpr std::array faults{"could not resolve",   "failed to connect", "connection re",
                              "timed out",           "timeout",           "early eof",
                              "empty reply",         "rpc failed",        "returned error: 5",
                              "returned error: 429", "server error"};
  const std::string message = to_lower(error.message);
  return std::ranges::any_of(faults, [&](auto words) { return contains(message, words); });
}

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

// git-lfs cannot fetch from the mirror of a local repository, which is read-only and another
// user's. But it copies files that lie beside an alternate folder of objects, here an empty one.
Result<> lend_lfs_files(const fs::path& mirror, const fs::path& scratch, Environment& environment) {
  TRY(make_folders(scratch / "objects"));
  environment["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = scratch / "objects";
  if (::symlink((mirror / "lfs").c_str(), (scratch / "lfs").c_str()) == 0) return {};
  return fail_errno("cannot write to {}", scratch.string());
}

Command command_for(const CheckoutTask& task, const fs::path& folder,
                    std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "git");
  Command command{std::move(arguments), task.environment, folder};
  Environment& environment = command.environment;
  environment.try_emplace("PATH", git::usual_path);
  environment["RUNNER_TEMP"] = task.temp;
  environment["GIT_TERMINAL_PROMPT"] = "0";
  environment["LC_ALL"] = "C";
  // libgit2 reads no other kind of repository.
  environment["GIT_DEFAULT_HASH"] = "sha1";
  environment["GIT_DEFAULT_REF_FORMAT"] = "files";
  return command;
}

}  // namespace

Result<std::string> run_git(const CheckoutTask& task, const CheckoutSettings& settings,
                            std::vector<std::string> arguments) {
  const std::string name = arguments.front();
  Command command = command_for(task, settings.folder, std::move(arguments));
  task.log("[command]" + join(command.arguments, " "));
  if (!settings.lfs) command.environment["GIT_LFS_SKIP_SMUDGE"] = "1";
  // A job container's settings may name a filter that the node lacks.
  if (!settings.lfs && !find_program("git-lfs", command.environment["PATH"])) {
    for (const char* key : {"filter.lfs.process", "filter.lfs.smudge", "filter.lfs.required"}) {
      git::add_setting(command.environment, key, "");
    }
  }
  TRY_ASSIGN(const TempFolder scratch, TempFolder::make(task.temp));
  TRY(add_access(task, settings, scratch.path(), command.environment));
  if (settings.lfs && settings.is_local() && settings.origin_url.starts_with('/')) {
    TRY(lend_lfs_files(settings.origin_url, scratch.path(), command.environment));
  }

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
  TRY(check_not_stopped(task));
  return fail("git {} failed: {}", name, trim(utf8_prefix(output, 2 * kib)));
}

Result<std::string> download_with_git(const CheckoutTask& task, const CheckoutSettings& settings,
                                      const std::vector<std::string>& arguments) {
  Backoff backoff(std::chrono::seconds(1), std::chrono::seconds(8));
  for (int tries = 1;; ++tries) {
    auto output = run_git(task, settings, arguments);
    if (output || tries == most_tries || !is_network_fault(output.error())) return output;
    task.log("Trying again");
    std::this_thread::sleep_for(backoff.next());
    TRY(check_not_stopped(task));
  }
}

Result<std::string> ask_git(const CheckoutTask& task, const fs::path& folder,
                            std::vector<std::string> arguments, std::string_view input) {
  TRY(check_not_stopped(task));
  return git::output_of(command_for(task, folder, std::move(arguments)), input);
}

Result<> check_not_stopped(const CheckoutTask& task) {
  if (task.should_stop && task.should_stop()) return fail("the checkout was stopped");
  return {};
}

}  // namespace gpu_runner
