#include "support/fd.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace gpu_runner {

void Fd::reset(int fd) {
  if (fd_ >= 0) ::close(fd_);
  fd_ = fd;
}

Result<Pipe> make_pipe(int flags) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | flags) != 0) return fail_errno("cannot make a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

bool is_readable(int descriptor, int milliseconds) {
  pollfd wait{descriptor, POLLIN};
  return ::poll(&wait, 1, milliseconds) > 0;
}

Result<> write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t written = ::write(fd, data.data(), data.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return fail("{}", errno_text(errno));
    data.remove_prefix(static_cast<std::size_t>(written));
  }
  return {};
}

Result<std::string> read_all(int fd, std::size_t limit) {
  std::string data;
  struct stat status{};
  if (::fstat(fd, &status) == 0) data.reserve(std::min<std::size_t>(status.st_size, limit));
  std::array<char, 32768> block;
  for (;;) {
    const ssize_t count = ::read(fd, block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail("{}", errno_text(errno));
    if (count == 0) return data;
    data.append(block.data(), static_cast<std::size_t>(count));
    if (data.size() > limit) return fail("it is larger than the limit of {} bytes", limit);
  }
}

}  // namespace gpu_runner
