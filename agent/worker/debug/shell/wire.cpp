#include "agent/worker/debug/shell/wire.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "agent/worker/job/interactive.hpp"

namespace gpu_runner::debug {
namespace {

constexpr std::size_t header_size = 4;

std::optional<std::string> read_exactly(int socket, std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = ::read(socket, bytes.data() + done, size - done);
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      std::ignore = is_readable(socket, -1);
    } else {
      return std::nullopt;
    }
  }
  return bytes;
}

}  // namespace

bool send_frame(int socket, Frame::Kind kind, std::string_view bytes,
                const StopCheck& should_stop) {
  const std::size_t size = bytes.size();
  std::string frame{static_cast<char>(kind), static_cast<char>(size >> 16),
                    static_cast<char>(size >> 8), static_cast<char>(size)};
  return write_patiently(socket, frame.append(bytes), should_stop);
}

std::optional<Frame> receive_frame(int socket) {
  const auto header = read_exactly(socket, header_size);
  if (!header) return std::nullopt;
  std::size_t size = 0;
  for (const char byte : header->substr(1)) {
    size = size << 8 | static_cast<unsigned char>(byte);
  }
  auto bytes = read_exactly(socket, size);
  if (!bytes) return std::nullopt;
  return Frame{static_cast<Frame::Kind>(header->front()), std::move(*bytes)};
}

}  // namespace gpu_runner::debug
