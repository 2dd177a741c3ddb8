// The scale sets of one registration: one for each pool, and none for a pool that is gone.
#pragma once

#include <list>

#include "daemon/forge/github/runners/set_keeper.hpp"
#include "daemon/forge/github/runners/strays.hpp"

namespace gpu_runner {

class Fleet {
 public:
  Fleet(Station& station, Site site, OwnerCredential credential, std::int64_t group);

  // Null if the node has no such pool.
  [[nodiscard]] Crew* crew_of(const std::string& pool);
  // Ends when the node is stopping and all jobs are completed. `strays` are not cleared up.
  Task<> run(const Strays& strays);

 private:
  // Removes from GitHub what the ledger lists and nothing here uses.
  Task<GitHubResult<>> clear_up(const Strays& strays);
  Task<GitHubResult<>> remove_unused_sets();

  Station& station_;
  std::int64_t group_;
  ScaleSetAdmin admin_;
  std::list<SetKeeper> sets_;
};

}  // namespace gpu_runner
