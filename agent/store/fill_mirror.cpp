// fill_mirror() of fill.hpp: from a server, or from a repository on this machine.
#include <algorithm>

#include "agent/git/copy_objects.hpp"
#include "agent/git/remote.hpp"
#include "agent/store/fill.hpp"
#include "agent/store/mirror.hpp"
#include "agent/store/upkeep.hpp"

namespace gpu_runner {
namespace {

// The state that this request saw, whatever later ones do to the mirror.
struct MirrorState {
  git::Refs refs;
  std::string default_branch;
};

bool has_commit(const fs::path& entry, const std::string& commit) {
  const auto mirror = git::open_repository(entry);
  return mirror && git::find_commit(*mirror, commit);
}

Result<MirrorState> fetch_refs(const FillTask& task, const git::RemoteAccess& access) {
  TRY_ASSIGN(const git::Repository mirror, git::open_repository(task.entry));
  auto old = git::read_refs(mirror);
  // The server knows them all.
  if (!old) TRY(remove_tree(task.entry / "packed-refs"));
  git::Refs refs = std::move(old).value_or(git::Refs());
  if (refs.empty() && task.progress)
    task.progress("Mirroring " + access.url + " for the first time");
  const std::string& wanted = task.request.ref;
  std::vector<std::string> sources{git::branch_prefix + '*', git::tag_prefix + '*'};
  if (git::is_full_ref_name(wanted) && !git::is_branch_or_tag(wanted)) sources.push_back(wanted);
  TRY_ASSIGN(const git::RemoteRefs remote, git::fetch_objects(access, mirror, sources));

  // Pull request refs of earlier requests stay, so that their next fetch brings only what is new.
  std::erase_if(refs, [&](const auto& ref) { return !remote.refs.contains(ref.first); });
  for (const auto& [name, id] : remote.refs) {
    if (git::is_branch_or_tag(name) || name == wanted) refs[name] = id;
  }
  TRY(publish_refs(task.entry, refs, remote.default_branch));
  return MirrorState{std::move(refs), remote.default_branch};
}

// For a commit that no ref leads to any more, as after a force push.
Result<> fetch_commit(const FillTask& task, const git::RemoteAccess& access) {
  const std::string& commit = task.request.commit;
  TRY_ASSIGN(const git::Repository mirror, git::open_repository(task.entry));
  const auto fetched = git::fetch_objects(access, mirror, {commit});
  if (fetched) return {};
  return fail("the commit {} was not found in {}; a force push may have removed it ({})", commit,
              access.url, fetched.error().message);
}

Result<MirrorState> update_from_server(const FillTask& task) {
  const StoreRequest& request = task.request;
  const git::RemoteAccess access{request.url, request.token, task.ca_pem, task.progress};
  git::start_library();
  // A pack must be on the disk before the refs that name its objects.
  git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 1);
  TRY_ASSIGN(MirrorState state, fetch_refs(task, access));
  if (!request.commit.empty() && !has_commit(task.entry, request.commit)) {
    TRY(fetch_commit(task, access));
  }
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
  if (task.request.lfs) {
    const fs::path common = git_repository_commondir(source);
    TRY(git::copy_lfs_objects(common / "lfs/objects", task.entry / "lfs/objects", scratch));
  }
  TRY(publish_refs(task.entry, state.refs, state.default_branch));
  return state;
}

Result<MirrorState> update(const FillTask& task) {
  TRY_ASSIGN(const TempFolder scratch, prepare_mirror(task.entry));
  return task.request.url.starts_with('/') ? update_from_folder(task, scratch.path())
                                           : update_from_server(task);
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
  return Object{{"commit", git::to_text(git_commit_id(*commit))},
                {"ref", ref},
                {"default_branch", state.default_branch}};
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
  return describe(task, state);
}

}  // namespace gpu_runner
