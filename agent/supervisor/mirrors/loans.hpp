// The supervisor's side of warm trees: which one a job gets, and getting them back.
#pragma once

#include "agent/common/mirrors/request.hpp"
#include "agent/contract/entry_points.hpp"
#include "agent/contract/spec.hpp"
#include "agent/supervisor/mirrors/holds.hpp"

namespace gpu_runner::warm {

// A tree that is ready, and that no other job can take.
struct ReadyTree {
  fs::path folder;
  Fd use;
  Fd lock;
  // Where the job will put it, from its home.
  fs::path lent_to;
  std::int64_t written = 0;
};

// For a request's process, which has made sure that the job may read `commit` of the mirror. The
// request is withdrawn when `answer` is closed.
[[nodiscard]] Result<ReadyTree> prepare_tree(const EntryPoints& code, const HostSpec& spec,
                                             const StoreRequest& request, const std::string& commit,
                                             const Fd& answer);

// Gives a folder in the job's home that holds `files` and `manifest`.
[[nodiscard]] Result<fs::path> lend_tree(const HostSpec& spec, const ReadyTree& tree,
                                         const StoreHolds& holds);

// For the supervisor, once the job's last process has gone. A tree that cannot be found where the
// job said it would put it is lost, and the next job's is written anew.
void take_back_trees(const HostSpec& spec, StoreHolds& holds);

}  // namespace gpu_runner::warm
