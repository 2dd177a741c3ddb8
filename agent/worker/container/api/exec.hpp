// A further program in a running container.
#pragma once

#include <array>
#include <string>

#include "agent/common/engine/client.hpp"

namespace gpu_runner::container {

// The engine's way of sending standard output and error over one connection.

// Joins the two streams so that neither cuts into a line of the other.
class Frames {
 public:
  // A container with a terminal sends its bytes as they are.
  enum class Form { framed, raw };

  explicit Frames(LineSink output, Form form = Form::framed)
      : output_(std::move(output)), form_(form) {}

  void feed(std::string_view bytes);
  void finish();

 private:
  void take(std::string_view bytes);

  LineSink output_;
  Form form_;
  std::string header_;
  // Of the current frame.
  std::size_t remaining_ = 0;
  std::size_t stream_ = 0;
  std::array<std::string, 2> unfinished_;
};

// The output of a program, on a connection that has left HTTP behind.
class Attachment {
 public:
  [[nodiscard]] static Result<Attachment> open(const Client& client, Call call, LineSink output);

  // Waits a moment for output. False once the connection has ended.
  bool pass_output();

 private:
  Attachment(HttpStream stream, LineSink output);

  HttpStream stream_;
  Frames frames_;
  bool ended_ = false;
};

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
