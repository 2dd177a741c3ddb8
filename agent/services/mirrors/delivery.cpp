#include "agent/services/mirrors/delivery.hpp"

#include <set>

#include "agent/common/system/fork.hpp"
#include "agent/git/library.hpp"
#include "agent/git/pack_writer.hpp"
#include "agent/git/program.hpp"
#include "agent/git/refs.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Ids = std::set<std::string>;

struct History {
  // Empty where the depth has no limit.
  Ids commits;
  // Those whose parents are left out.
  Ids boundary;
};

// Empty for a tag of a file or a tree, which has no history.
std::string commit_of(git_repository* mirror, const std::string& id) {
  const auto commit = git::find_commit(mirror, id);
  return commit ? git::to_text(git_commit_id(*commit)) : "";
}

// The mirror of a shallow clone has a boundary of its own.
Ids boundary_of(git_repository* mirror) {
  const fs::path folder = git_repository_path(mirror);
  const auto lines = split(trim(read_file(folder / "shallow").value_or("")), '\n');
  return {lines.begin(), lines.end()};
}

// Goes back level by level, so that each commit is met at its least depth.
Result<History> history_of(git_repository* mirror, Ids level, int depth) {
  const Ids ends = boundary_of(mirror);
  if (depth <= 0) return History{.boundary = ends};
  level.erase("");
  History history{.commits = level};
  for (int reached = 1; !level.empty(); ++reached) {
    Ids parents;
    for (const auto& id : level) {
      if (reached == depth || ends.contains(id)) {
        history.boundary.insert(id);
        continue;
      }
      TRY_ASSIGN(const git::Commit commit, git::find_commit(mirror, id));
      for (unsigned i = 0; i < git_commit_parentcount(commit); ++i) {
        const std::string parent = git::to_text(git_commit_parent_id(commit, i));
        if (history.commits.insert(parent).second) parents.insert(parent);
      }
    }
    level = std::move(parents);
  }
  return history;
}

git::Refs choose_refs(const git::Refs& shown, const StoreRequest& request,
                      const MirrorDelivery& delivery, const Object& details) {
  git::Refs chosen;
  for (const std::string& prefix : delivery.prefixes) {
    chosen.merge(git::refs_starting_with(shown, prefix));
  }
  // Given a commit, the action asks for a ref by name only to get a tag's annotation.
  const std::string& name = details[delivery.as_clone ? "default_branch" : "ref"].string();
  const bool by_name =
      delivery.as_clone || request.commit.empty() || name.starts_with(git::tag_prefix);
  if (const auto ref = shown.find(name); by_name && ref != shown.end()) chosen.insert(*ref);
  return chosen;
}

Result<std::vector<git_oid>> list_objects(const fs::path& mirror, const Ids& revisions, int depth,
                                          const Object& details) {
  Command command =
      git::git_command(mirror, {"rev-list", "--objects", "--no-object-names", "--stdin"});
  if (depth > 0) command.arguments.emplace_back("--no-walk=unsorted");
  if (details["partial"].boolean()) command.arguments.emplace_back("--missing=allow-any");
  const auto listed =
      git::output_of(command, join({revisions.begin(), revisions.end()}, "\n") + '\n');
  if (!listed) return fail("{}{}", listed.error().message, git::damage_note);
  constexpr std::size_t line_size = GIT_OID_HEXSZ + 1;
  std::vector<git_oid> ids(listed->size() / line_size);
  for (std::size_t number = 0; number < ids.size(); ++number) {
    const int read = git_oid_fromstr(&ids[number], listed->data() + (number * line_size));
    if (read < 0) return fail("git rev-list printed something else than object ids");
  }
  return ids;
}

}  // namespace

Result<> deliver(const fs::path& mirror, const StoreRequest& request,
                 const MirrorDelivery& delivery, const Object& details, int shown_refs) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(mirror));
  TRY_ASSIGN(const std::string shown_text, read_from_start(shown_refs));
  const git::Refs shown = git::parse_packed_refs(shown_text);
  git::Refs refs = choose_refs(shown, request, delivery, details);
  const std::string& commit = details["commit"].string();
  Ids tips;
  if (delivery.depth > 0) {
    for (const auto& [name, id] : refs) {
      tips.insert(commit_of(repository, id));
    }
  }
  Ids cloned;
  if (delivery.as_clone && delivery.depth > 0) {
    TRY_ASSIGN(History of_clone, history_of(repository, tips, delivery.depth));
    cloned = std::move(of_clone.commits);
    for (const auto& tag : git::refs_starting_with(shown, git::tag_prefix)) {
      if (cloned.contains(commit_of(repository, tag.second))) refs.insert(tag);
    }
  }
  // git fetches a submodule's commit only if its clone lacks it.
  if (!cloned.contains(commit)) tips.insert(commit);
  TRY_ASSIGN(History history, history_of(repository, std::move(tips), delivery.depth));

  Ids revisions = std::move(history.commits);
  revisions.insert(commit);
  for (const auto& [name, id] : refs) {
    revisions.insert(id);
  }
  TRY_ASSIGN(auto ids, list_objects(mirror, revisions, delivery.depth, details));
  const auto& files = delivery.files;
  TRY(git::write_pack(mirror / "objects", std::move(ids), files[MirrorDelivery::pack],
                      files[MirrorDelivery::index]));
  TRY(write_all(files[MirrorDelivery::refs], git::packed_refs_text(refs)));
  std::string boundary;
  for (const std::string& id : history.boundary) {
    boundary += id + '\n';
  }
  return write_all(files[MirrorDelivery::shallow], boundary);
}

}  // namespace gpu_runner
