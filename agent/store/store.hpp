// What a job gets from the node's store: repository mirrors, warm trees, actions and Node.js.
//
// The job only asks. Another process, which no job can reach, fills the entry from the URL in the
// request, and the job then sees it read-only. So no job can change what a later job reads.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "protocol/job/action_resolver.hpp"
#include "protocol/value/value.hpp"
#include "support/process.hpp"

namespace gpu_runner {

struct StoreRequest {
  enum class Kind { mirror, action, archive, node, tree };

  // `kind` and `url` together choose the entry.
  Kind kind = Kind::mirror;
  // http or https. For a mirror also the path in Origin::local_repository, or that of
  // one of its submodules below .git/modules. For a tree, that of a mirror that the job has.
  std::string url;
  // The ref that is wanted; for Node.js the version, which "-musl" may follow.
  std::string ref;
  // The commit that is wanted, if it is known.
  std::string commit;
  // Proves access on every request, also when the entry needs no update.
  std::string token;
  // For an archive: the action's folder in its repository, which a forge's policy may ask about.
  // For a tree: the folder into which the job will move the files.
  std::string path;
  // For a mirror: the job has found it damaged, so it is fetched anew.
  bool repair = false;
  // For a mirror of a local repository: its Git LFS objects are wanted too.
  bool lfs = false;
};

struct StoreItem {
  // The entry's folder as the job sees it.
  fs::path folder;
  // What the kind's fill function returned.
  Value details;
};

// Takes one line for the job's log.
using Progress = std::function<void(std::string_view)>;

class Store {
 public:
  virtual ~Store() = default;

  [[nodiscard]] virtual Result<StoreItem> fetch(const StoreRequest& request,
                                                const Progress& progress,
                                                const StopCheck& should_stop) = 0;
};

// What a fill function works with. It runs in a process of its own, which holds the entry's lock
// and may be killed at any moment; jobs may be reading the entry meanwhile.
struct FillTask {
  StoreRequest request;
  // Exists, and is empty at first. Its path differs between calls, so nothing may record it.
  fs::path entry;
  std::string ca_pem;
  Progress progress;
  // The job's, as the daemon gave it. No request can choose another.
  ActionResolver resolver;
};

}  // namespace gpu_runner
