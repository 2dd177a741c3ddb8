#include "agent/checkout/working_tree.hpp"

#include <vector>

#include "agent/git/attributes.hpp"

namespace gpu_runner {
namespace {

Result<> keep_only(git_tree* tree, const fs::path& folder, std::string_view spared) {
  for (const auto& name : list_folder(folder)) {
    if (name == spared) continue;
    const fs::path path = folder / name;
    const git_tree_entry* entry = git_tree_entry_byname(tree, name.c_str());
    const git_object_t type = entry == nullptr ? GIT_OBJECT_INVALID : git_tree_entry_type(entry);
    std::error_code ignored;
    const bool is_real_folder = fs::is_directory(fs::symlink_status(path, ignored));
    if (entry == nullptr || is_real_folder == (type == GIT_OBJECT_BLOB)) {
      TRY(remove_tree(path));
    } else if (type == GIT_OBJECT_TREE) {
      git::Tree child;
      TRY(git::check(git_tree_lookup(child.out(), git_tree_owner(tree), git_tree_entry_id(entry)),
                     "read the folder " + name));
      TRY(keep_only(child, path, ""));
    }
  }
  return {};
}

Result<std::vector<std::string>> attribute_files(git_tree* tree) {
  std::vector<std::string> paths;
  const auto visit = [](const char* folder, const git_tree_entry* entry, void* payload) {
    const std::string_view name = git_tree_entry_name(entry);
    if (name == git::attributes_name && git_tree_entry_type(entry) == GIT_OBJECT_BLOB) {
      static_cast<std::vector<std::string>*>(payload)->push_back(folder + std::string(name));
    }
    return 0;
  };
  TRY(git::check(git_tree_walk(tree, GIT_TREEWALK_PRE, visit, &paths), "list the commit's files"));
  return paths;
}

// All files if `paths` is empty.
Result<> write_files(git_tree* tree, std::vector<std::string> paths, StopCheck should_stop) {
  std::vector<char*> pointers;
  pointers.reserve(paths.size());
  for (auto& path : paths) {
    pointers.push_back(path.data());
  }
  git_checkout_options options = GIT_CHECKOUT_OPTIONS_INIT;
  options.checkout_strategy = GIT_CHECKOUT_FORCE | GIT_CHECKOUT_DISABLE_PATHSPEC_MATCH;
  options.paths = {pointers.data(), pointers.size()};
  options.notify_flags = should_stop ? GIT_CHECKOUT_NOTIFY_UPDATED : GIT_CHECKOUT_NOTIFY_NONE;
  options.notify_payload = &should_stop;
  options.notify_cb = [](git_checkout_notify_t, const char*, const git_diff_file*,
                         const git_diff_file*, const git_diff_file*, void* payload) -> int {
    return (*static_cast<const StopCheck*>(payload))() ? GIT_EUSER : 0;
  };
  const int code =
      git_checkout_tree(git_tree_owner(tree), reinterpret_cast<git_object*>(tree), &options);
  if (code == GIT_EUSER) return fail("the checkout was stopped");
  return git::check(code, "write the commit's files");
}

}  // namespace

Result<> remove_untracked(git_repository* repository) {
  git_oid head;
  TRY(git::check(git_reference_name_to_id(&head, repository, "HEAD"), "read HEAD"));
  TRY_ASSIGN(const git::Tree tree, git::find_tree(repository, git::to_text(&head)));
  return keep_only(tree, git_repository_workdir(repository), ".git");
}

Result<bool> only_git_can_write(git_repository* repository, const std::string& commit) {
  TRY_ASSIGN(const git::Tree tree, git::find_tree(repository, commit));
  TRY_ASSIGN(const std::vector<std::string> paths, attribute_files(tree));
  for (const auto& path : paths) {
    git::TreeEntry entry;
    TRY(git::check(git_tree_entry_bypath(entry.out(), tree, path.c_str()), "read " + path));
    TRY_ASSIGN(const auto conversion, git::conversion_by(repository, *git_tree_entry_id(entry)));
    if (conversion == git::Conversion::by_program) return true;
  }
  return false;
}

Result<> write_working_tree(git_repository* repository, const std::string& commit,
                            const StopCheck& should_stop) {
  TRY_ASSIGN(const git::Tree tree, git::find_tree(repository, commit));
  // libgit2 takes attributes, such as line ends, only from files that it has already written.
  TRY_ASSIGN(std::vector<std::string> first, attribute_files(tree));
  if (!first.empty()) TRY(write_files(tree, std::move(first), should_stop));
  TRY(write_files(tree, {}, should_stop));
  // This drops what an earlier step staged, and keeps the file times that make `git status` fast.
  git::Index index;
  TRY(git::check(git_repository_index(index.out(), repository), "read the index"));
  TRY(git::check(git_index_read_tree(index, tree), "update the index"));
  return git::check(git_index_write(index), "write the index");
}

}  // namespace gpu_runner
