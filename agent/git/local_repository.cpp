#include "agent/git/local_repository.hpp"

#include <git2/sys/repository.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "agent/git/copy_objects.hpp"
#include "agent/git/library.hpp"
#include "agent/git/mirror.hpp"
#include "agent/git/refs.hpp"
#include "protocol/http/url.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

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

// The web address for a remote's URL, be that http(s), ssh:// or git's short "user@host:path".
std::optional<Url> web_address(std::string remote) {
  const auto scheme_end = remote.find("://");
  if (scheme_end == std::string::npos) {
    const auto colon = remote.find(':');
    if (colon == std::string::npos || remote.find('/') < colon) return std::nullopt;
    remote = fmt::format("https://{}/{}", remote.substr(0, colon), remote.substr(colon + 1));
  }
  const bool other_protocol = remote.starts_with("ssh://") || remote.starts_with("git://");
  if (other_protocol) remote.replace(0, scheme_end, "https");
  auto url = parse_url(remote);
  if (!url) return std::nullopt;
  if (other_protocol) url->port = 443;
  return std::move(*url);
}

void read_origin(git_repository* repository, LocalRepository& local) {
  git::Config config;
  if (git_repository_config(config.out(), repository) < 0) return;
  const auto url = web_address(git::config_value(config, "remote.origin.url"));
  if (!url) return;
  auto parts = split(url->target.substr(0, url->target.find('?')), '/');
  std::erase(parts, "");
  if (parts.size() < 2) return;
  local.name = join({parts.end() - 2, parts.end()}, "/");
  if (local.name.ends_with(".git")) local.name.resize(local.name.size() - 4);
  // A forge may be served below a path.
  parts.resize(parts.size() - 2);
  parts.insert(parts.begin(), url->origin());
  local.server_url = join(parts, "/");
}

Result<std::string> tag_at(git_repository* repository, const std::string& commit) {
  TRY_ASSIGN(const git::Refs refs, git::read_refs(repository));
  for (const auto& [name, id] : refs) {
    if (!name.starts_with(git::tag_prefix)) continue;
    const auto tagged = git::find_commit(repository, id);
    if (tagged && git::to_text(git_commit_id(*tagged)) == commit) return name;
  }
  return "";
}

std::string default_branch(git_repository* repository, const std::string& current) {
  constexpr std::string_view origin = "refs/remotes/origin/";
  git::Reference head;
  if (git_reference_lookup(head.out(), repository, "refs/remotes/origin/HEAD") == 0) {
    const char* target = git_reference_symbolic_target(head);
    if (target != nullptr && std::string_view(target).starts_with(origin)) {
      return target + origin.size();
    }
  }
  return current.starts_with(git::branch_prefix) ? current.substr(git::branch_prefix.size()) : "";
}

Result<> read_head(git_repository* repository, LocalRepository& local) {
  git::Reference head;
  const int found = git_repository_head(head.out(), repository);
  if (found == GIT_EUNBORNBRANCH) {
    return bad_input("the repository {} has no commit yet; make one with 'git commit'",
                     local.root.string());
  }
  TRY(git::check(found, "read HEAD in " + local.root.string()));
  local.commit = git::to_text(git_reference_target(head));
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, local.commit));
  local.author_name = git_commit_author(commit)->name;
  local.author_email = git_commit_author(commit)->email;
  local.message = trim(git_commit_message(commit));
  if (git_reference_is_branch(head) != 0) {
    local.ref = git_reference_name(head);
    return {};
  }
  TRY_ASSIGN(local.ref, tag_at(repository, local.commit));
  return {};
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

Result<LocalRepository> find_local_repository(const fs::path& folder) {
  git::start_library();
  git::Repository repository;
  const int found = git_repository_open_ext(repository.out(), folder.c_str(), 0, nullptr);
  if (found == GIT_ENOTFOUND) {
    return bad_input("{} is not in a git repository; go to one, or make one with 'git init'",
                     folder.string());
  }
  TRY(git::check(found, "open the repository around " + folder.string()));
  const char* tree = git_repository_workdir(repository);
  if (tree == nullptr) {
    return bad_input("{} is a bare repository; go to a clone of it", folder.string());
  }
  // libgit2 has resolved the links, and ends the path with a slash.
  LocalRepository local{.root = fs::path(tree).parent_path()};
  TRY(read_head(repository, local));
  local.default_branch = default_branch(repository, local.ref);
  read_origin(repository, local);
  return local;
}

}  // namespace gpu_runner
