// A runner's session, which is stored so that the next daemon can take its place.
#pragma once

#include <optional>
#include <string>

#include "daemon/forge/github/ledger.hpp"
#include "protocol/github/listener/listener.hpp"

namespace gpu_runner {

class RunnerSession {
 public:
  // An idle runner of a scale set is deleted by the next daemon, not taken over.
  enum class TakeOver { always, with_a_job };

  RunnerSession(CreatedObjects& created, Listener& listener, TakeOver take_over);

  [[nodiscard]] bool is_open() const { return !listener_.session_id().empty(); }
  // A session that is open under the runner's name can only be an earlier daemon's.
  void inherit();
  // Closes a session that is in the way, if that is known to be ours.
  Task<GitHubResult<>> open();
  Task<GitHubResult<>> close();
  // For one that the server has ended.
  void forget();

 private:
  void remember(std::optional<std::string> id);

  CreatedObjects& created_;
  Listener& listener_;
  TakeOver take_over_;
  // A session that may still be open and is known to be ours; empty if its id never arrived.
  std::optional<std::string> own_;
};

}  // namespace gpu_runner
