// What a refusal means, whichever of GitHub's services it came from.
#pragma once

#include <string>

#include "protocol/github/call.hpp"

namespace gpu_runner {

enum class Cause {
  passing,           // worth another try soon
  clock_skew,        // the server refuses the times in a signed token
  credentials,       // expired, revoked, or without the rights
  runner_gone,       // deleted, or registered again with another key
  session_conflict,  // someone else listens under this identity
  session_expired,
  version_refused,
  job_running,  // a runner cannot be deleted while it has a job
  name_taken,
  not_found,
  other,
};

[[nodiscard]] Cause cause_of(const GitHubError& error);

// The error's message and, where the cause has one that holds for every call, the remedy.
[[nodiscard]] std::string explain(const GitHubError& error);

// For what is wrong on this side, or with an answer that had a good status.
template <typename... Args>
[[nodiscard]] tl::unexpected<GitHubError> unusable(fmt::format_string<Args...> format,
                                                   Args&&... args) {
  return tl::unexpected(GitHubError{.kind = GitHubError::Kind::unusable,
                                    .message = fmt::format(format, std::forward<Args>(args)...)});
}

// The text under `key` of an answer that is useless without it.
[[nodiscard]] GitHubResult<std::string> required_text(const Value& answer, std::string_view key);

// For a deletion: what is not there any more has been deleted.
[[nodiscard]] GitHubResult<> deleted(const GitHubResult<GitHubReply>& reply);

}  // namespace gpu_runner
