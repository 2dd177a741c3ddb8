// The `github` context and the event of a run that no forge has started.
#pragma once

#include <optional>
#include <string>

#include "agent/git/local_repository.hpp"
#include "daemon/workflow/request.hpp"

namespace gpu_runner {

struct LocalEvent {
  // With `server_url`, `name` and `default_branch` filled in.
  LocalRepository repository;
  std::string name;
  // Stands for the default payload.
  std::optional<Object> payload;
  std::string actor;
  std::string run_id;
  // The workflow's name, and its file from the repository's root.
  std::string workflow;
  std::string workflow_path;
};

// The commit is always the repository's. The refs follow the payload, as they would on a forge.
[[nodiscard]] Object github_context(const LocalEvent& event);

}  // namespace gpu_runner
