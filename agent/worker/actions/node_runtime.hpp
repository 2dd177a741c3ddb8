// The Node.js programs that JavaScript actions run on.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "agent/log/job_log.hpp"
#include "agent/worker/actions/library.hpp"
#include "agent/worker/job/place.hpp"

namespace gpu_runner {

// 20 or 24: what an action that says `using: nodeN` runs on, given the server's switches and those
// in the step's `env`.
[[nodiscard]] int choose_node_version(int declared, const JobFacts& facts, const Object& env,
                                      StepLog& log);

// For any number of threads.
class NodeRuntimes {
 public:
  NodeRuntimes(const JobFacts& facts, Store& store) : facts_(facts), store_(store) {}

  // From the settings, else one on the PATH that is new enough, else downloaded once for the node.
  // If that fails, an older one on the PATH is tried, with a warning. Where that program does not
  // run in `place`, it is one that is downloaded for its C library, else the place's own.
  [[nodiscard]] Result<fs::path> program(int version, Place& place, StepLog& log,
                                         const Fetching& fetching);

  // Actions that ask for Node.js 20 or older and ran on 24 share one warning at the job's end.
  void note_upgraded(std::string action);
  void warn_about_upgraded(StepLog& log);

 private:
  [[nodiscard]] Result<fs::path> find(int version, StepLog& log, const Fetching& fetching);
  [[nodiscard]] Result<fs::path> find_for(int version, Place& place, StepLog& log,
                                          const Fetching& fetching);
  // `flavour` is empty or "-musl".
  [[nodiscard]] Result<fs::path> download(int version, const std::string& mirror,
                                          std::string_view flavour, const Fetching& fetching);

  const JobFacts& facts_;
  Store& store_;
  std::mutex mutex_;
  std::map<std::pair<int, const Place*>, fs::path> found_;
  std::set<std::string> upgraded_;
};

}  // namespace gpu_runner
