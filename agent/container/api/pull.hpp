// Gets an image onto the node.
#pragma once

#include "agent/container/api/client.hpp"
#include "agent/container/setup.hpp"
#include "agent/log/job_log.hpp"

namespace gpu_runner::container {

struct Login {
  std::string user;
  std::string password;
};

struct WantedImage {
  std::string name;
  Pull pull = Pull::always;
  // Such as linux/amd64; empty for the node's.
  std::string platform;
  Login login;
};

// Where the registry is out of reach, the node's copy will do. Where it says no, it will not.
[[nodiscard]] Result<> provide_image(const Client& client, const WantedImage& image, StepLog& log);

// The host and port at the start of the name; empty for the engine's default.
[[nodiscard]] std::string registry_of(std::string_view image);

}  // namespace gpu_runner::container
