// The part of local_repository.hpp that looks at the working tree.
#include <git2/sys/repository.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "agent/git/copy_objects.hpp"
#include "agent/git/library.hpp"
#include "agent/git/local_repository.hpp"
#include "agent/git/mirror.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

// Under sudo, HOME is root's, while the rules that count are those of the tree's owner.
fs::path home_of_owner(const fs::path& root) {
  struct stat status{};
  if (::geteuid() != 0 || ::stat(root.c_str(), &status) != 0 || status.st_uid == 0) {
    return environment_variable("HOME");
  }
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16 * kib> buffer;
  ::getpwuid_r(status.st_uid, &entry, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

// libgit2 reads no user's configuration, but what someone ignores everywhere, often files with
// secrets, must stay out of a snapshot.
void ignore_as_the_owner_does(git_repository* repository, const fs::path& root) {
  const fs::path home = home_of_owner(root);
  if (home.empty()) return;
  fs::path rules = home / ".config/git/ignore";
  for (const char* name : {".config/git/config", ".gitconfig"}) {
    git::Config config;
    if (git_config_open_ondisk(config.out(), (home / name).c_str()) < 0) continue;
    const std::string file = git::config_value(config, "core.excludesfile");
    if (!file.empty()) rules = file.starts_with("~/") ? home / file.substr(2) : root / file;
  }
  const auto text = read_file(rules, mib);
  if (text) git_ignore_add_rule(repository, text->c_str());
}

// In memory only.
Result<git::Index> read_index(git_repository* repository, const fs::path& root) {
  ignore_as_the_owner_does(repository, root);
  git::Index index;
  if (git_repository_index(index.out(), repository) == 0) return index;
  return fail(
      "cannot read the index of {}: {}; turn off core.splitIndex, index.sparse and index.skipHash",
      root.string(), git::last_error());
}

struct Change {
  std::string path;
  bool removed = false;
};

// How the files differ from the index.
Result<std::vector<Change>> unstaged_changes(git_repository* repository, git_index* index) {
  git_diff_options options = GIT_DIFF_OPTIONS_INIT;
  options.flags =
      GIT_DIFF_INCLUDE_UNTRACKED | GIT_DIFF_RECURSE_UNTRACKED_DIRS | GIT_DIFF_INCLUDE_TYPECHANGE;
  options.ignore_submodules = GIT_SUBMODULE_IGNORE_DIRTY;
  git::Diff diff;
  TRY(git::check(git_diff_index_to_workdir(diff.out(), repository, index, &options),
                 "look for uncommitted changes"));
  std::vector<Change> changes;
  for (std::size_t i = 0; i < git_diff_num_deltas(diff); ++i) {
    const git_diff_delta* delta = git_diff_get_delta(diff, i);
    const std::string path = delta->new_file.path;
    const git_index_entry* entry = git_index_get_bypath(index, path.c_str(), 0);
    const bool outside_sparse_checkout =
        entry != nullptr && (entry->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE) != 0;
    const bool other_repository = path.ends_with('/');
    if (outside_sparse_checkout || other_repository) continue;
    changes.push_back({path, (delta->new_file.flags & GIT_DIFF_FLAG_EXISTS) == 0});
  }
  return changes;
}

// New objects go to `fresh`, and old ones are read from the mirror. The repository's own folder
// must be out of reach, because libgit2 touches an object's file when asked to write it again.
Result<> divert_objects(git_repository* repository, const fs::path& fresh, const fs::path& mirror) {
  TRY(make_folders(fresh));
  git::ObjectDatabase objects;
  TRY(git::check(git_odb_open(objects.out(), fresh.c_str()), "open " + fresh.string()));
  TRY(git::check(git_odb_add_disk_alternate(objects, mirror.c_str()), "open " + mirror.string()));
  return git::check(git_repository_set_odb(repository, objects), "open " + fresh.string());
}

Result<git_oid> write_tree_as_it_is(git_repository* repository, const fs::path& root) {
  TRY_ASSIGN(const git::Index index, read_index(repository, root));
  TRY_ASSIGN(const std::vector<Change> changes, unstaged_changes(repository, index));
  for (const auto& [path, removed] : changes) {
    const int code = removed ? git_index_remove_bypath(index, path.c_str())
                             : git_index_add_bypath(index, path.c_str());
    TRY(git::check(code, fmt::format("take '{}' into the snapshot", path)));
  }
  git_oid tree;
  TRY(git::check(git_index_write_tree_to(&tree, index, repository), "write the snapshot"));
  return tree;
}

Result<std::string> commit_snapshot(git_repository* repository, const LocalRepository& local) {
  TRY_ASSIGN(const git_oid tree_id, write_tree_as_it_is(repository, local.root));
  TRY_ASSIGN(const git::Commit head, git::find_commit(repository, local.commit));
  if (git_oid_equal(&tree_id, git_commit_tree_id(head)) != 0) return local.commit;
  git::Tree tree;
  TRY(git::check(git_tree_lookup(tree.out(), repository, &tree_id), "write the snapshot"));
  git::Signature author;
  TRY(git::check(git_signature_now(author.out(), "gpu-runner", "gpu-runner@localhost"),
                 "write the snapshot"));
  const git_commit* parent = head;
  git_oid commit;
  TRY(git::check(git_commit_create(&commit, repository, nullptr, author, author, nullptr,
                                   "Uncommitted changes\n", tree, 1, &parent),
                 "write the snapshot"));
  return git::to_text(&commit);
}

// git notes in the index which tree its entries make, and drops that note at any change. libgit2
// has no call that reads it.
bool is_noted_as(git_index* index, const git_tree* tree) {
  const std::string content = read_file(git_index_path(index), 1024 * mib).value_or("");
  const auto note = content.rfind(fmt::format("{}{} ", '\0', git_index_entrycount(index)));
  constexpr std::size_t heading_size = 8;
  if (note == std::string::npos || note < heading_size) return false;
  const std::string_view id(reinterpret_cast<const char*>(git_tree_id(tree)->id), GIT_OID_RAWSZ);
  return content.compare(note - heading_size, 4, "TREE") == 0 &&
         content.compare(content.find('\n', note) + 1, id.size(), id) == 0;
}

Result<bool> has_staged_changes(git_repository* repository, git_index* index, git_tree* tree) {
  if (is_noted_as(index, tree)) return false;
  git::Diff staged;
  TRY(git::check(git_diff_tree_to_index(staged.out(), repository, tree, index, nullptr),
                 "look for staged changes"));
  return git_diff_num_deltas(staged) != 0;
}

}  // namespace

Result<bool> has_uncommitted_changes(const LocalRepository& repository) {
  TRY_ASSIGN(const git::Repository opened, git::open_repository(repository.root));
  TRY_ASSIGN(const git::Index index, read_index(opened, repository.root));
  TRY_ASSIGN(const git::Tree tree, git::find_tree(opened, repository.commit));
  TRY_ASSIGN(const bool staged, has_staged_changes(opened, index, tree));
  if (staged) return true;
  TRY_ASSIGN(const std::vector<Change> changes, unstaged_changes(opened, index));
  return !changes.empty();
}

Result<std::string> snapshot_working_tree(const LocalRepository& repository,
                                          const fs::path& mirror_entry) {
  TRY_ASSIGN(const git::Repository opened, git::open_repository(repository.root));
  TRY_ASSIGN(const TempFolder scratch, prepare_mirror(mirror_entry));
  TRY(import_objects(opened, mirror_entry, scratch.path()));
  const fs::path fresh = scratch.path() / "objects";
  TRY(divert_objects(opened, fresh, mirror_entry / "objects"));
  TRY_ASSIGN(std::string commit, commit_snapshot(opened, repository));
  // The copy makes them readable by jobs, whatever this process's umask is.
  TRY(git::copy_objects(fresh, mirror_entry / "objects", scratch.path()));
  return commit;
}

}  // namespace gpu_runner
