// The images of a job's Docker actions, each pulled or built once.
#pragma once

#include <map>
#include <mutex>

#include "agent/log/job_log.hpp"
#include "agent/worker/actions/library.hpp"

namespace gpu_runner::container {

// For any number of threads.
class ActionImages {
 public:
  explicit ActionImages(const JobFacts& facts) : facts_(facts) {}

  // Gives the image's name.
  [[nodiscard]] Result<std::string> provide(const Action& action, const StopCheck& should_stop,
                                            StepLog& log);

  // "Pull IMAGE" or "Build ACTION".
  [[nodiscard]] static std::string task_of(const Action& action);

 private:
  const JobFacts& facts_;
  std::mutex mutex_;
  // By their task.
  std::map<std::string, std::string> names_;
};

}  // namespace gpu_runner::container
