// The engine's way of sending standard output and error over one connection.
#pragma once

#include <array>
#include <string>

#include "agent/common/engine/client.hpp"

namespace gpu_runner::container {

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

}  // namespace gpu_runner::container
