// An owner for a file descriptor, and whole reads and writes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "support/error.hpp"

namespace gpu_runner {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

// Both ends close on exec. `flags` are as for pipe2().
[[nodiscard]] Result<Pipe> make_pipe(int flags = 0);

// Whether reading would not block, now or within this time.
[[nodiscard]] bool is_readable(int descriptor, int milliseconds = 0);

[[nodiscard]] Result<> write_all(int fd, std::string_view data);

// Reads to the end. More than `limit` bytes is an error.
[[nodiscard]] Result<std::string> read_all(int fd, std::size_t limit);

}  // namespace gpu_runner
