// The scale sets of one registration: one for each pool, and none for a pool that is gone.
#pragma once

#include <list>

#include "daemon/sources/github/sets/set_keeper.hpp"

namespace gpu_runner {

class Fleet {
 public:
  Fleet(Station& station, Site site, OwnerCredential credential, std::int64_t group);

  // Ends when the node is stopping and all jobs are completed.
  Task<> run();

 private:
  // Removes from GitHub what the ledger lists and nothing here uses.
  Task<GitHubResult<>> clear_up();
  Task<GitHubResult<>> remove_unused_sets();

  Station& station_;
  std::int64_t group_;
  ScaleSetAdmin admin_;
  std::list<SetKeeper> sets_;
};

}  // namespace gpu_runner
