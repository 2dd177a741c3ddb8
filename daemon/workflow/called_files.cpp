#include "daemon/workflow/called_files.hpp"

#include "daemon/workflow/frame.hpp"
#include "protocol/workflow/calls.hpp"

namespace gpu_runner {
namespace {

std::string revision_key(const WorkflowLocation& location) {
  return fmt::format("{}/{}@{}", location.server, location.repository, location.ref);
}

}  // namespace

// The reader's loader cannot wait. So each round links what has been fetched, and learns from that
// the files of the next level.
Task<Result<>> CalledFiles::load(Workflow& workflow, const RunRequest& request,
                                 WorkflowFetcher& fetcher) {
  while (true) {
    CO_TRY_ASSIGN(const auto missing, link(workflow, request.dialect));
    if (missing.empty()) co_return Result<>();
    for (const ActionReference& file : missing) {
      WorkflowLocation location = locate(file, request.location);
      location.commit = commit_of(location);
      auto fetched = co_await fetcher.fetch(location);
      if (fetched && location.commit.empty()) commits_[revision_key(location)] = fetched->commit;
      texts_.emplace(to_string(file), fetched.map(&WorkflowText::text));
    }
  }
}

std::string CalledFiles::commit_of(const WorkflowLocation& location) const {
  if (location.local) return location.commit;
  const auto found = commits_.find(revision_key(location));
  return found == commits_.end() ? std::string() : found->second;
}

Result<std::vector<ActionReference>> CalledFiles::link(Workflow& workflow, Dialect dialect) const {
  std::vector<ActionReference> missing;
  const auto loader = [&](const ActionReference& file) -> Result<std::optional<std::string>> {
    const auto found = texts_.find(to_string(file));
    if (found != texts_.end()) return found->second;
    missing.push_back(file);
    return std::nullopt;
  };
  const Dialect of_files = dialect == Dialect::gitea_task ? Dialect::gitea_file : dialect;
  const WorkflowErrors errors = load_called_workflows(workflow, loader, of_files);
  if (!errors.empty()) return bad_input("{}", render_errors(errors));
  return missing;
}

}  // namespace gpu_runner
