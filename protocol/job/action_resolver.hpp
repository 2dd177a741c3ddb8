// A forge's own service that says which commit an action is, and where its archive lies.
#pragma once

#include <string>

#include "protocol/value/value.hpp"

namespace gpu_runner {

struct ActionResolver {
  enum class Kind {
    none,           // actions are fetched with git
    launch,         // GitHub's launch service
    download_info,  // GitHub Enterprise Server's call
  };

  Kind kind = Kind::none;
  // It resolves the repositories directly below this URL.
  std::string server;
  // The call, for this job.
  std::string url;
  std::string token;
  // For an archive that comes without a token of its own.
  std::string download_token;
  bool bearer_for_codeload = false;
  // From the job message, to be sent back.
  Value dependencies;
  std::string user_agent;
};

}  // namespace gpu_runner
