// fill_mirror() of fill.hpp: from a server, or from a repository on this machine.
#include <unistd.h>

#include <algorithm>
#include <span>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/common/mirrors/request.hpp"
#include "agent/git/copy_objects.hpp"
#include "agent/git/library.hpp"
#include "agent/git/mirror.hpp"
#include "agent/git/program.hpp"
#include "agent/git/remote.hpp"
#include "agent/git/single_commit.hpp"
#include "agent/services/mirrors/upkeep.hpp"

namespace gpu_runner {
namespace {

// The state that this request saw, whatever later ones do to the mirror.
struct MirrorState {
  git::Refs refs;
  std::string default_branch;
  bool is_partial = false;
};

// As many as libgit2 names to a server, to say what it has.
constexpr std::size_t most_offered_refs = 256;

bool has_commit(const fs::path& entry, const std::string& commit) {
  const auto mirror = git::open_repository(entry);
  return mirror && git::find_commit(*mirror, commit);
}

git::Refs newest_refs(git_repository* mirror, const git::Refs& refs) {
  if (refs.size() <= most_offered_refs) return refs;
  std::vector<std::pair<git_time_t, const git::Refs::value_type*>> dated;
  for (const auto& ref : refs) {
    const auto commit = git::find_commit(mirror, ref.second);
    if (commit) dated.emplace_back(git_commit_time(*commit), &ref);
  }
  std::ranges::sort(dated, std::greater());
  git::Refs newest;
  for (const auto& [time, ref] :
       std::span(dated).first(std::min(dated.size(), most_offered_refs))) {
    newest.insert(*ref);
  }
  return newest;
}

// Before a fetch libgit2 sorts all refs by date, in a time that grows with their number squared. So
// it gets a repository in `scratch` with the mirror's objects and only the newest refs.
Result<git::Repository> open_for_fetch(const fs::path& entry, const git::Refs& refs,
                                       const fs::path& scratch) {
  TRY_ASSIGN(const git::Repository mirror, git::open_repository(entry));
  const fs::path view = scratch / "view";
  TRY(make_folders(view / "refs"));
  TRY(write_file(view / "HEAD", "ref: refs/heads/main\n"));
  TRY(write_file(view / "packed-refs", git::packed_refs_text(newest_refs(mirror, refs))));
  if (::symlink((entry / "objects").c_str(), (view / "objects").c_str()) != 0) {
    return fail_errno("cannot write to {}", view.string());
  }
  return git::open_repository(view);
}

// The mirror also holds what a force push has removed, and all of a deleted repository that had
// this address. So its having a commit is no reason to hand that out.
bool is_in_history(const fs::path& entry, const std::string& commit, const git::Refs& refs) {
  std::string revisions = commit + '\n';
  for (const auto& [name, id] : refs) {
    revisions += fmt::format("^{}\n", id);
  }
  const auto beyond =
      git::output_of(git::git_command(entry, {"rev-list", "--max-count=1", "--stdin"}), revisions);
  return beyond && beyond->empty();
}

// For a commit that no branch or tag leads to, as after a force push. libgit2 would not ask the
// server for one that the mirror has.
Result<> fetch_commit(const FillTask& task, const git::RemoteAccess& access, git_repository* view,
                      const fs::path& scratch) {
  const std::string& commit = task.request.commit;
  const auto fetched =
      has_commit(task.entry, commit)
          ? git::fetch_single_commit(access, {commit, commit}, scratch / "proof")
          : git::fetch_objects(access, view, {commit}).map([](const git::RemoteRefs&) {});
  if (fetched) return {};
  return fail("the commit {} was not found in {}; a force push may have removed it ({})", commit,
              access.url, fetched.error().message);
}

Result<MirrorState> update_from_server(const FillTask& task, const fs::path& scratch) {
  const StoreRequest& request = task.request;
  const git::RemoteAccess access{request.url, request.token, task.ca_pem, task.progress};
  git::start_library();
  // A pack must be on the disk before the refs that name its objects.
  git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 1);
  git::Refs kept = stored_refs(task.entry);
  if (kept.empty() && task.progress) {
    task.progress("Mirroring " + access.url + " for the first time");
  }
  TRY_ASSIGN(const git::Repository view, open_for_fetch(task.entry, kept, scratch));
  std::vector<std::string> sources{git::branch_prefix + '*', git::tag_prefix + '*'};
  if (git::is_full_ref_name(request.ref) && !git::is_branch_or_tag(request.ref)) {
    sources.push_back(request.ref);
  }
  TRY_ASSIGN(const git::RemoteRefs remote, git::fetch_objects(access, view, sources));

  MirrorState state{.default_branch = remote.default_branch};
  // Pull request refs of earlier requests stay, so that their next fetch brings only what is new.
  std::erase_if(kept, [&](const auto& ref) { return !remote.refs.contains(ref.first); });
  for (const auto& [name, id] : remote.refs) {
    if (git::is_branch_or_tag(name) || name == request.ref) state.refs[name] = kept[name] = id;
  }
  TRY(publish_refs(task.entry, kept, state.default_branch));
  const std::string& commit = request.commit;
  const bool is_there =
      commit.empty() || (has_commit(task.entry, commit) &&
                         (remote.names(commit) || is_in_history(task.entry, commit, state.refs)));
  if (!is_there) TRY(fetch_commit(task, access, view, scratch));
  return state;
}

Result<MirrorState> update_from_folder(const FillTask& task, const fs::path& scratch) {
  TRY_ASSIGN(const git::Repository source, git::open_repository(task.request.url));
  // Refs before objects: a commit that is made meanwhile must not be named without being copied.
  MirrorState state;
  TRY_ASSIGN(state.refs, git::read_refs(source));
  std::erase_if(state.refs, [&](const auto& ref) {
    return !git::is_branch_or_tag(ref.first) && ref.first != task.request.ref;
  });
  git::Reference head;
  if (git_repository_head(head.out(), source) == 0 && git_reference_is_branch(head) != 0) {
    state.default_branch = git_reference_name(head);
  }
  TRY(import_objects(source, task.entry, scratch));
  const fs::path common = git_repository_commondir(source);
  state.is_partial =
      std::ranges::any_of(list_folder(common / "objects/pack"),
                          [](const auto& name) { return name.ends_with(".promisor"); });
  if (task.request.lfs) {
    TRY(git::copy_lfs_objects(common / "lfs/objects", task.entry / "lfs/objects", scratch));
  }
  TRY(publish_refs(task.entry, state.refs, state.default_branch));
  return state;
}

Result<MirrorState> update(const FillTask& task) {
  TRY_ASSIGN(const TempFolder scratch, prepare_mirror(task.entry));
  return task.request.url.starts_with('/') ? update_from_folder(task, scratch.path())
                                           : update_from_server(task, scratch.path());
}

// Beside the old one, which other jobs may be reading, and which a refused token must not harm.
Result<MirrorState> rebuild(const FillTask& task) {
  TRY_ASSIGN(const TempFolder fresh, prepare_mirror(task.entry));
  FillTask aside = task;
  aside.entry = fresh.path();
  TRY_ASSIGN(MirrorState state, update(aside));
  TRY(mend_objects(task.entry, fresh.path()));
  TRY(publish_refs(task.entry, state.refs, state.default_branch));
  return state;
}

// Tells a commit that the mirror should be able to read from one that it never had.
bool is_damaged(git_repository* mirror, const git::Refs& refs, const std::string& commit) {
  git::ObjectDatabase objects;
  if (git_repository_odb(objects.out(), mirror) < 0) return true;
  const auto is_unreadable = [&](const std::string& text) {
    git_oid id;
    git::AnyObject object;
    return git_oid_fromstr(&id, text.c_str()) == 0 &&
           git_object_lookup(object.out(), mirror, &id, GIT_OBJECT_ANY) < 0;
  };
  git_oid id;
  git_oid_fromstr(&id, commit.c_str());
  return (git_odb_exists(objects, &id) != 0 && is_unreadable(commit)) ||
         std::ranges::any_of(refs, [&](const auto& ref) { return is_unreadable(ref.second); });
}

Result<std::string> full_ref_name(const StoreRequest& request, const MirrorState& state) {
  if (request.ref.starts_with("refs/")) return request.ref;
  if (request.ref.empty()) {
    if (!request.commit.empty()) return "";
    if (!state.default_branch.empty()) return state.default_branch;
    return fail("{} has no default branch; name a ref, or push a first commit", request.url);
  }
  for (const auto& prefix : {git::branch_prefix, git::tag_prefix}) {
    if (state.refs.contains(prefix + request.ref)) return prefix + request.ref;
  }
  return fail("{} has no branch or tag '{}'; a commit must be given with all of its 40 digits",
              request.url, request.ref);
}

Result<Value> describe(const FillTask& task, const MirrorState& state) {
  const StoreRequest& request = task.request;
  TRY_ASSIGN(const std::string ref, full_ref_name(request, state));
  std::string id = request.commit;
  if (id.empty()) {
    const auto found = state.refs.find(ref);
    if (found == state.refs.end()) return fail("{} has no ref '{}'", request.url, ref);
    id = found->second;
  }
  TRY_ASSIGN(const git::Repository mirror, git::open_repository(task.entry));
  const auto commit = git::find_commit(mirror, id);
  if (!commit) {
    return fail("the commit {} was not found in {}{}", id, request.url,
                is_damaged(mirror, state.refs, id) ? git::damage_note : "");
  }
  const std::string found = git::to_text(git_commit_id(*commit));
  const auto is_at_commit = [&] {
    const auto tag = state.refs.find(ref);
    if (tag == state.refs.end()) return false;
    const auto tagged = git::find_commit(mirror, tag->second);
    return tagged && git::to_text(git_commit_id(*tagged)) == found;
  };
  return Object{{"commit", found},
                {"ref", ref},
                {"default_branch", state.default_branch},
                {"tag_has_moved", ref.starts_with(git::tag_prefix) && !is_at_commit()},
                {"partial", state.is_partial}};
}

}  // namespace

Result<Value> fill_mirror(const FillTask& task) {
  const StoreRequest& request = task.request;
  if (!request.commit.empty() && !git::is_object_id(request.commit)) {
    return fail("'{}' is not a whole SHA-1 commit id", request.commit);
  }
  if (request.ref.starts_with("refs/") && !git::is_full_ref_name(request.ref)) {
    return fail("'{}' is not a valid name for a ref", request.ref);
  }
  TRY_ASSIGN(const MirrorState state, request.repair ? rebuild(task) : update(task));
  if (request.delivery) TRY(write_all(task.shown_refs, git::packed_refs_text(state.refs)));
  return describe(task, state);
}

}  // namespace gpu_runner
