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

Result<> borrow_objects(const fs::path& folder, const fs::path& mirror) {
  const fs::path file = folder / ".git/objects/info/alternates";
  const std::string objects = mirror / "objects";
  const std::string old = read_file(file).value_or("");
  if (std::ranges::count(split(old, '\n'), objects) != 0) return {};
  TRY(make_folders(file.parent_path()));
  return write_file(file, objects + '\n' + old);
}

// The error says why the repository is of no use.
Result<> reuse(const CheckoutSettings& settings, const std::string& origin_url) {
  const fs::path git_folder = settings.folder / ".git";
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
  if (tree == nullptr || !fs::equivalent(tree, settings.folder, ignored) ||
      path_exists(git_folder / "info/sparse-checkout")) {
    return fail("its working tree is sparse or elsewhere");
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

// One file for any number of refs. Loose ones would hide its entries, so they go.
Result<> replace_refs(const fs::path& git_folder, const git::Refs& refs) {
  TRY(write_file(git_folder / "packed-refs", git::packed_refs_text(refs)));
  TRY(empty_folder(AT_FDCWD, git_folder / "refs"));
  TRY(remove_tree(git_folder / "logs/refs/heads"));
  TRY(make_folders(git_folder / "refs/heads"));
  return make_folders(git_folder / "refs/tags");
}

}  // namespace

Result<git::Repository> prepare_clone(const CheckoutSettings& settings,
                                      const std::string& origin_url, const fs::path& mirror,
                                      const Progress& log) {
  const fs::path& folder = settings.folder;
  if (!is_folder(folder)) TRY(remove_tree(folder));
  TRY(make_folders(folder));
  const auto reused = reuse(settings, origin_url);
  if (!reused && !list_folder(folder).empty()) {
    log(fmt::format("Emptying {}: {}", folder.string(), reused.error().message));
    TRY(empty_folder(AT_FDCWD, folder));
  }
  if (!reused) TRY(create(folder / ".git", origin_url));
  TRY(borrow_objects(folder, mirror));
  return git::open_repository(folder);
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

}  // namespace gpu_runner
