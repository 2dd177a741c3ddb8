#include "agent/checkout/clone.hpp"

#include <fcntl.h>

#include <algorithm>

#include "agent/checkout/working_tree.hpp"
#include "agent/git/config_file.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A new file, because ext4 writes an overwritten one to the disk at once.
Result<> write_anew(const fs::path& path, std::string_view text) {
  TRY(remove_tree(path));
  return write_file(path, text);
}

Result<> borrow_objects(const fs::path& git_folder, const fs::path& mirror) {
  const fs::path file = git_folder / "objects/info/alternates";
  const std::string objects = mirror / "objects";
  const std::string old = read_file(file).value_or("");
  if (std::ranges::count(split(old, '\n'), objects) != 0) return {};
  TRY(make_folders(file.parent_path()));
  return write_file(file, objects + '\n' + old);
}

// The error says why the repository is of no use.
Result<> reuse(const CheckoutSettings& settings, const std::string& origin_url) {
  const fs::path& git_folder = settings.git_folder;
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(git_folder, ignored))) {
    return fail("it holds no repository");
  }
  TRY_ASSIGN(const git::Repository repository, git::open_repository(settings.folder));
  git::Config config;
  TRY(git::check(git_repository_config(config.out(), repository), "read .git/config"));
  if (git::config_value(config, "remote.origin.url") != origin_url) {
    return fail("it holds another repository");
  }
  const char* tree = git_repository_workdir(repository);
  if (tree == nullptr || !fs::equivalent(tree, settings.folder, ignored)) {
    return fail("its working tree is elsewhere");
  }
  TRY(remove_tree(git_folder / "index.lock"));
  TRY(remove_tree(git_folder / "shallow.lock"));
  git::Index index;
  TRY(git::check(git_repository_index(index.out(), repository), "read the index"));
  TRY(git::check(git_repository_state_cleanup(repository), "end an unfinished merge"));
  return settings.clean ? remove_untracked(repository) : Result<>();
}

// By hand: git_repository_init() takes longer than all the rest of a small checkout.
Result<> create(const fs::path& git_folder, const std::string& origin_url) {
  for (const char* name : {"hooks", "info", "objects/pack", "refs"}) {
    TRY(make_folders(git_folder / name));
  }
  TRY(write_file(git_folder / "HEAD", "ref: refs/heads/main\n"));
  TRY(write_file(git_folder / "info/exclude", ""));
  return git::set_config(git_folder / "config",
                         {{"core.repositoryformatversion", "0"},
                          {"core.filemode", "true"},
                          {"core.bare", "false"},
                          {"core.logallrefupdates", "true"},
                          {"remote.origin.url", origin_url},
                          {"remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"},
                          {"gc.auto", "0"}});
}

// With relative paths, which hold in a container too.
Result<> connect_submodule(const fs::path& folder, const fs::path& git_folder) {
  const std::string link = git_folder.lexically_relative(folder);
  TRY(write_file(folder / ".git", fmt::format("gitdir: {}\n", link)));
  return git::set_config(git_folder / "config",
                         {{"core.worktree", folder.lexically_relative(git_folder)}});
}

Result<> start_anew(const CheckoutSettings& settings, const std::string& origin_url) {
  TRY(remove_tree(settings.git_folder));
  TRY(create(settings.git_folder, origin_url));
  if (settings.is_local()) {
    // Here origin is the mirror. git would refuse to fetch from it, as it belongs to another user.
    TRY(git::set_config(settings.git_folder / "config",
                        {{"remote.origin.uploadpack", "git -c 'safe.directory=*' upload-pack"}}));
  }
  if (settings.git_folder == settings.folder / ".git") return {};
  return connect_submodule(settings.folder, settings.git_folder);
}

// One file for any number of refs. Loose ones would hide its entries, so they go.
Result<> replace_refs(const fs::path& git_folder, const git::Refs& refs) {
  TRY(write_file(git_folder / "packed-refs", git::packed_refs_text(refs)));
  TRY(empty_folder(AT_FDCWD, git_folder / "refs"));
  TRY(remove_tree(git_folder / "logs/refs/heads"));
  TRY(make_folders(git_folder / "refs/heads"));
  return make_folders(git_folder / "refs/tags");
}

}  // namespace

Result<Clone> prepare_clone(const CheckoutSettings& settings, const std::string& origin_url,
                            const fs::path& mirror, const Progress& log) {
  const fs::path& folder = settings.folder;
  if (!is_folder(folder)) TRY(remove_tree(folder));
  TRY(make_folders(folder));
  const auto reused = reuse(settings, origin_url);
  if (!reused && !list_folder(folder).empty()) {
    log(fmt::format("Emptying {}: {}", folder.string(), reused.error().message));
    TRY(empty_folder(AT_FDCWD, folder));
  }
  if (!reused) TRY(start_anew(settings, origin_url));
  if (!mirror.empty()) TRY(borrow_objects(settings.git_folder, mirror));
  TRY_ASSIGN(git::Repository repository, git::open_repository(folder));
  return Clone{std::move(repository), !reused};
}

Result<> apply_refs(git_repository* repository, const RefPlan& plan) {
  const fs::path git_folder = git_repository_path(repository);
  TRY_ASSIGN(git::Refs old, git::read_refs(repository));
  TRY(replace_refs(git_folder, merge_refs(std::move(old), plan)));
  TRY(write_file(git_folder / "FETCH_HEAD", fmt::format("{0}\t\t'{0}' of origin\n", plan.commit)));
  if (plan.branch.empty()) return write_anew(git_folder / "HEAD", plan.commit + '\n');
  const std::string name = git::branch_prefix + plan.branch;
  TRY(write_anew(git_folder / "HEAD", fmt::format("ref: {}\n", name)));
  // A loose ref, which is where build scripts look for the commit.
  git_oid commit;
  git_oid_fromstr(&commit, plan.commit.c_str());
  git::Reference branch;
  TRY(git::check(git_reference_create(branch.out(), repository, name.c_str(), &commit, 1,
                                      "branch: Created by the checkout"),
                 "create the branch " + plan.branch));
  return git::set_config(git_folder / "config",
                         {{fmt::format("branch.{}.remote", plan.branch), "origin"},
                          {fmt::format("branch.{}.merge", plan.branch), name}});
}

Result<> finish_as_clone(const CheckoutSettings& settings, const RefPlan& plan) {
  if (!plan.ref.starts_with(git::branch_prefix)) return {};
  const std::string branch = plan.ref.substr(git::branch_prefix.size());
  const std::string tracking = name_in_workspace(plan.ref);
  const fs::path remote = settings.git_folder / "refs/remotes/origin";
  TRY(make_folders(remote));
  TRY(write_file(remote / "HEAD", fmt::format("ref: {}\n", tracking)));
  git::ConfigValues values{{fmt::format("branch.{}.remote", branch), "origin"},
                           {fmt::format("branch.{}.merge", branch), plan.ref}};
  if (settings.depth > 0) {
    values.emplace_back("remote.origin.fetch", fmt::format("+{}:{}", plan.ref, tracking));
  }
  return git::set_config(settings.git_folder / "config", values);
}

}  // namespace gpu_runner
