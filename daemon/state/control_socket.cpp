#include "daemon/state/control_socket.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

constexpr const char* socket_name = "control";
constexpr int longest_message = 4 * mib;

// A socket's path is limited to 107 bytes and the state folder's is not, so the address goes
// through a descriptor.
class Address {
 public:
  explicit Address(const fs::path& state_folder)
      : folder_(::open(state_folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
    fmt::format("/proc/self/fd/{}/{}", folder_.get(), socket_name)
        .copy(address_.sun_path, sizeof address_.sun_path - 1);
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  Fd folder_;
  sockaddr_un address_{.sun_family = AF_UNIX};
};

Failure unreachable(const fs::path& state_folder) {
  if (errno == EACCES) {
    return fail("the daemon of {} belongs to another user; try again with sudo",
                state_folder.string());
  }
  return fail(
      "no daemon is running on the state folder {}; start one with 'gpu-runner serve', or name "
      "its folder with --state-dir",
      state_folder.string());
}

}  // namespace

Result<Fd> listen_for_control(const fs::path& state_folder) {
  const fs::path path = state_folder / socket_name;
  const Address address(state_folder);
  Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  ::unlink(path.c_str());
  // Nobody can connect before listen(), so the mode is set in time.
  if (::bind(socket.get(), address.get(), sizeof(sockaddr_un)) != 0 ||
      ::chmod(path.c_str(), 0600) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    return fail_errno("cannot listen on {}", path.string());
  }
  return socket;
}

Result<> send_message(const Fd& socket, const Value& message) {
  const std::string text = to_json(message);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &longest_message, sizeof longest_message);
  if (::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) >= 0) return {};
  return fail_errno("cannot write to the control socket");
}

Result<Value> receive_message(const Fd& socket) {
  const ssize_t size = ::recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
  if (size <= 0) return fail("no answer came on the control socket; see the daemon's log");
  std::string text(static_cast<std::size_t>(size), '\0');
  if (::recv(socket.get(), text.data(), text.size(), 0) != size) {
    return fail_errno("cannot read from the control socket");
  }
  return parse_json(text);
}

bool is_daemon_running(const fs::path& state_folder) {
  const Address address(state_folder);
  const Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  return ::connect(socket.get(), address.get(), sizeof(sockaddr_un)) == 0;
}

Result<Value> ask_daemon(const fs::path& state_folder, const Value& request,
                         std::chrono::seconds limit) {
  const Address address(state_folder);
  const Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = limit.count()};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  if (::access(state_folder.c_str(), X_OK) != 0 ||
      ::connect(socket.get(), address.get(), sizeof(sockaddr_un)) != 0) {
    return unreachable(state_folder);
  }
  TRY(send_message(socket, request));
  TRY_ASSIGN(Value reply, receive_message(socket));
  if (reply["bad_input"].boolean()) return bad_input("{}", reply["error"].string());
  if (reply["error"].is_string()) return fail("{}", reply["error"].string());
  return reply;
}

}  // namespace gpu_runner
