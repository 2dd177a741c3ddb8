// A further program in a running container.
#pragma once

#include "agent/worker/container/api/frames.hpp"

namespace gpu_runner::container {

class Exec {
 public:
  // `command` is in the container's terms, and adds to its environment. `user` is empty for its
  // own.
  [[nodiscard]] static Result<Exec> start(const Client& client, const std::string& container,
                                          const Command& command, LineSink output,
                                          const std::string& user = {});

  bool pass_output() { return attachment_.pass_output(); }
  // Once the output has ended. Nothing while the program still runs.
  [[nodiscard]] Result<std::optional<int>> status(const Client& client) const;
  // Gives the exit status. If the client is told to stop, the program runs on.
  [[nodiscard]] Result<int> finish(const Client& client);

 private:
  Exec(std::string id, Attachment attachment)
      : id_(std::move(id)), attachment_(std::move(attachment)) {}

  std::string id_;
  Attachment attachment_;
};

// For short programs of our own. The start of all that they print is in `out`.
[[nodiscard]] Result<ProgramOutput> ask_container(const Client& client,
                                                  const std::string& container,
                                                  std::vector<std::string> arguments,
                                                  const std::string& user = {});

// NAME=VALUE for each.
[[nodiscard]] std::vector<std::string> assignments(const Environment& environment);

}  // namespace gpu_runner::container
