// The job's folders for a container whose user is not root. In such a view that user owns what the
// job's user owns, so each can change the other's files.
#pragma once

#include <map>

#include "agent/common/system/user.hpp"
#include "agent/worker/engine/job_engine.hpp"
#include "support/error.hpp"

namespace gpu_runner::engine {

class UserView {
 public:
  [[nodiscard]] static Result<UserView> make(const JobEngine& engine, const User& user);

  // Where the view has this path of the job. Any other stays as it is.
  [[nodiscard]] fs::path find(const fs::path& path) const;

 private:
  // From a folder of the job to its mount in the view.
  std::map<fs::path, fs::path> folders_;
};

}  // namespace gpu_runner::engine
