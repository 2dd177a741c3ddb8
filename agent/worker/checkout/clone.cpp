#include "agent/worker/checkout/clone.hpp"

#include <fcntl.h>

#include <cstdio>

#include "agent/git/config_file.hpp"
#include "agent/git/library.hpp"
#include "agent/git/refs.hpp"
#include "agent/worker/checkout/fetch.hpp"
#include "agent/worker/checkout/git_program.hpp"

namespace gpu_runner {
namespace {

// All local branches go. So does a remote one that is in the way: a ref cannot be both a file and a
// folder.
Result<> remove_old_branches(const CheckoutTask& task, const CheckoutSettings& settings) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(settings.folder));
  TRY_ASSIGN(const git::Refs refs, git::read_refs(repository));
  const std::string& ref = settings.ref;
  const std::string wanted =
      name_in_workspace(ref.starts_with("refs/") ? ref : git::branch_prefix + ref);
  std::vector<std::string> command{"branch", "--quiet", "--delete", "--force", "--"};
  const std::size_t without_names = command.size();
  std::string in_the_way;
  for (const auto& [name, id] : refs) {
    if (name.starts_with(git::branch_prefix)) {
      command.push_back(name.substr(git::branch_prefix.size()));
    } else if (name.starts_with(wanted + '/') || wanted.starts_with(name + '/')) {
      in_the_way += fmt::format("delete {}\n", name);
    }
  }
  if (command.size() > without_names) TRY(run_git(task, settings, std::move(command)));
  TRY(ask_git(task, settings.folder, {"update-ref", "--stdin"}, in_the_way));
  return {};
}

Result<> reuse(const CheckoutTask& task, const CheckoutSettings& settings) {
  TRY(remove_tree(settings.git_folder / "index.lock"));
  TRY(remove_tree(settings.git_folder / "shallow.lock"));
  if (ask_git(task, settings.folder, {"symbolic-ref", "--quiet", "HEAD"})) {
    TRY(run_git(task, settings, {"checkout", "--quiet", "--detach"}));
  }
  TRY(remove_old_branches(task, settings));
  TRY(ask_git(task, settings.folder, {"submodule", "status"}));
  if (!settings.clean) return {};
  TRY(run_git(task, settings, {"clean", "--quiet", "-ffdx"}));
  TRY(run_git(task, settings, {"reset", "--quiet", "--hard", "HEAD"}));
  return {};
}

// With relative paths, which hold in a container too.
Result<> connect_submodule(const fs::path& folder, const fs::path& git_folder) {
  TRY(make_folders(git_folder.parent_path()));
  if (::rename((folder / ".git").c_str(), git_folder.c_str()) != 0) {
    return fail_errno("cannot make {}", git_folder.string());
  }
  const std::string link = git_folder.lexically_relative(folder);
  TRY(write_file(folder / ".git", fmt::format("gitdir: {}\n", link)));
  return git::set_config(git_folder / "config",
                         {{"core.worktree", folder.lexically_relative(git_folder)}});
}

}  // namespace

bool has_clone(const CheckoutSettings& settings) {
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(settings.git_folder, ignored))) return false;
  const auto repository = git::open_repository(settings.folder);
  git::Config config;
  if (!repository || git_repository_config(config.out(), *repository) < 0) return false;
  const char* tree = git_repository_workdir(*repository);
  return git::config_value(config, "remote.origin.url") == settings.origin_url && tree != nullptr &&
         fs::equivalent(tree, settings.folder, ignored);
}

Result<> make_clone(const CheckoutTask& task, const CheckoutSettings& settings) {
  const fs::path& folder = settings.folder;
  if (!is_folder(folder)) TRY(remove_tree(folder));
  TRY(make_folders(folder));
  if (!list_folder(folder).empty()) {
    task.log(fmt::format("Deleting the contents of {}", folder.string()));
    TRY(empty_folder(AT_FDCWD, folder));
  }
  TRY(remove_tree(settings.git_folder));
  TRY(ask_git(task, folder, {"init", "--quiet"}));
  if (settings.is_submodule()) TRY(connect_submodule(folder, settings.git_folder));
  git::ConfigValues values{{"remote.origin.url", settings.origin_url},
                           {"remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"}};
  if (settings.is_local()) {
    // Here origin is the mirror. git would refuse to fetch from it, as it belongs to another user.
    values.emplace_back("remote.origin.uploadpack", "git -c 'safe.directory=*' upload-pack");
  }
  values.emplace_back("gc.auto", "0");
  return git::set_config(settings.git_folder / "config", values);
}

Result<> reuse_or_make_clone(const CheckoutTask& task, const CheckoutSettings& settings) {
  if (has_clone(settings)) {
    const auto reused = reuse(task, settings);
    if (reused) return {};
    TRY(check_not_stopped(task));
    task.log("The repository there cannot be used again: " + reused.error().message);
  }
  return make_clone(task, settings);
}

}  // namespace gpu_runner
