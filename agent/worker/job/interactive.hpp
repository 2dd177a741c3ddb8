// A program that a person talks to, as a Place starts it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "support/process.hpp"

namespace gpu_runner {

struct Window {
  int rows = 0;
  int columns = 0;
};

// One thread gives input while another takes the output.
class Interactive {
 public:
  enum class Stream { output, errors };
  using Sink = std::function<void(Stream, std::string_view)>;

  virtual ~Interactive() = default;

  // Drops what the program no longer takes.
  virtual void write(std::string_view bytes, const StopCheck& should_stop) = 0;
  // For a program without a terminal.
  virtual void close_input() = 0;
  virtual void resize(Window window) = 0;
  // Gives the exit status, or nothing if `should_stop` said so first.
  [[nodiscard]] virtual std::optional<int> follow(const Sink& sink,
                                                  const StopCheck& should_stop) = 0;
};

// As a child of this process, with a terminal if there is a window.
[[nodiscard]] Result<std::unique_ptr<Interactive>> start_interactive_program(
    Command command, std::optional<Window> window);

// Kills the processes with `mark` in their environment, and all in their sessions.
void kill_marked_processes(const std::string& mark);

// As write_all(), for a descriptor that does not block. It gives up when `should_stop` says so.
bool write_patiently(int descriptor, std::string_view bytes, const StopCheck& should_stop);

void stop_blocking(int descriptor);

}  // namespace gpu_runner
