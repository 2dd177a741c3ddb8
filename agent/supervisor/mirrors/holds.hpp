// The locks on all that a job has from the store. Requests' processes take them, and the supervisor
// keeps them until the job has ended, so that nothing is evicted or pruned under it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/channel.hpp"
#include "support/files.hpp"

namespace gpu_runner {

struct Hold {
  // A lock file, or the folder of a warm tree.
  std::string path;
  // For a warm tree: where the job puts it, from its home.
  std::string lent_to;
};

class StoreHolds {
 public:
  [[nodiscard]] static Result<StoreHolds> make();

  // For a request's process, which must keep this descriptor open.
  [[nodiscard]] int descriptor() const { return sockets_.first.get(); }
  [[nodiscard]] Result<> add(const Hold& hold, const Fd& lock) const;

  // For the supervisor: takes over what those have added, and gives all that is held.
  std::vector<Hold> collect();

 private:
  explicit StoreHolds(SocketPair sockets) : sockets_(std::move(sockets)) {}

  SocketPair sockets_;
  std::map<std::string, std::pair<Hold, Fd>> held_;
};

}  // namespace gpu_runner
