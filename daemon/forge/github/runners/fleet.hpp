// The scale sets of one registration: one for each pool, and none for a pool that is gone.
#pragma once

#include <list>

#include "daemon/forge/github/runners/set_keeper.hpp"
#include "daemon/forge/github/runners/strays.hpp"

namespace gpu_runner {

class ScaleSets {
 public:
  ScaleSets(GitHubContext& github, Site site, OwnerCredential credential, std::int64_t group);

  // Null if the node has no such pool.
  [[nodiscard]] ScaleSetRunners* runners_of(const std::string& pool);
  // Ends when the node is stopping and all jobs are completed. `former` are not cleared up.
  Task<> run(const FormerRunners& former);

 private:
  // Removes from GitHub what is listed as created and nothing here uses.
  Task<GitHubResult<>> clear_up(const FormerRunners& former);
  Task<GitHubResult<>> remove_unused_sets();

  GitHubContext& github_;
  std::int64_t group_;
  ScaleSetAdmin admin_;
  std::list<ScaleSetListener> sets_;
};

}  // namespace gpu_runner
