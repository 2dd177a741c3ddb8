#include "agent/checkout/shallow.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Commits = std::set<std::string>;

Commits read_boundary(const fs::path& git_folder) {
  Commits commits;
  for (auto& line : split(read_file(git_folder / "shallow").value_or(""), '\n')) {
    if (git::is_object_id(line)) commits.insert(std::move(line));
  }
  return commits;
}

Commits tips_of(git_repository* repository, const RefPlan& plan) {
  Commits tips{plan.commit};
  for (const auto& [name, id] : plan.refs) {
    // A tag may also name a file or a tree, which has no history.
    const auto commit = git::find_commit(repository, id);
    if (commit) tips.insert(git::to_text(git_commit_id(*commit)));
  }
  return tips;
}

// Goes back level by level, so that each commit is met at its least depth. Gives all
// that it met.
Result<Commits> move_boundary(git_repository* repository, Commits level, int depth,
                              const Commits& mirror_ends, Commits& boundary) {
  Commits seen = level;
  for (int reached = 1; !level.empty(); ++reached) {
    Commits parents;
    for (const auto& id : level) {
      if (reached == depth || mirror_ends.contains(id)) {
        boundary.insert(id);
        continue;
      }
      boundary.erase(id);
      TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, id));
      for (unsigned i = 0; i < git_commit_parentcount(commit); ++i) {
        const std::string parent = git::to_text(git_commit_parent_id(commit, i));
        if (seen.insert(parent).second) parents.insert(parent);
      }
    }
    level = std::move(parents);
  }
  return seen;
}

}  // namespace

Result<> limit_history(git_repository* repository, const fs::path& mirror, const RefPlan& plan,
                       int depth) {
  const fs::path git_folder = git_repository_path(repository);
  const Commits mirror_ends = read_boundary(mirror);
  Commits boundary = depth == 0 ? mirror_ends : read_boundary(git_folder);
  if (depth > 0) {
    TRY(move_boundary(repository, tips_of(repository, plan), depth, mirror_ends, boundary));
  }
  if (boundary.empty()) return remove_tree(git_folder / "shallow");
  return write_file(git_folder / "shallow", join({boundary.begin(), boundary.end()}, "\n") + '\n');
}

Result<Commits> recent_history(git_repository* mirror, const std::string& tip, int depth) {
  Commits boundary;
  return move_boundary(mirror, {tip}, depth, read_boundary(git_repository_path(mirror)), boundary);
}

}  // namespace gpu_runner
