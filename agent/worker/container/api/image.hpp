// Gets an image into the job's engine, and tells the log how that goes.
#pragma once

#include <string>

#include "agent/common/engine/client.hpp"
#include "agent/log/job_log.hpp"
#include "config/settings.hpp"
#include "support/error.hpp"

namespace gpu_runner::container {

struct Login {
  std::string user;
  std::string password;
};

struct WantedImage {
  std::string name;
  PullPolicy pull = PullPolicy::always;
  // Such as linux/amd64; empty for the node's.
  std::string platform;
  Login login;
};

// Where the registry is out of reach, the node's copy will do. Where it says no, it will not.
[[nodiscard]] Result<> provide_image(const Client& client, const WantedImage& image, StepLog& log);

}  // namespace gpu_runner::container
