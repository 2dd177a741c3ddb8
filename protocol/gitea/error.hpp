// What a failed call to Gitea or Forgejo means for its caller.
#pragma once

#include <string>

#include "protocol/http/message.hpp"

namespace gpu_runner {

struct GiteaError {
  enum class Kind {
    transient,     // the same call may work later
    unregistered,  // the forge does not know this runner
    wrong_token,   // the registration token is not valid
    task_gone,     // the task does not exist, or is another runner's
    log_sealed,    // the task's log takes no more rows
    rejected,      // this request is malformed or too large
    not_gitea,     // something else answered, which may be passing
  };

  Kind kind = Kind::transient;
  std::string message;
  // Whether the forge may have acted on a call whose reply never came.
  bool reply_lost = false;
};

template <typename T>
using GiteaResult = tl::expected<T, GiteaError>;

// For a response that is not a success. Gitea gives every error the code "unknown", so its text
// counts as well as the codes that Forgejo sends.
[[nodiscard]] GiteaError classify_gitea_error(const HttpResponse& response);

}  // namespace gpu_runner
