// A TCP connection with a deadline, which can be turned into a TLS one.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "protocol/async/task.hpp"
#include "protocol/http/message.hpp"
#include "protocol/http/tls.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner {

using Deadline = std::chrono::steady_clock::time_point;

[[nodiscard]] inline Deadline deadline_in(Milliseconds duration) {
  return std::chrono::steady_clock::now() + duration;
}

// One read and one write may be under way at a time. After an error it is of no further use.
class Connection {
 public:
  explicit Connection(const Executor& executor);
  Connection(Connection&&) noexcept = default;
  Connection& operator=(Connection&&) noexcept = default;
  ~Connection();

  // Whatever is under way then, or begun later, fails as a time-out. Deadline::max() lifts it.
  void set_deadline(Deadline deadline);

  // Tries each address of the host.
  [[nodiscard]] Task<HttpResult<void>> connect(Url server);
  // Verifies that the other end is `server`, which through a tunnel is not the one connected to.
  [[nodiscard]] Task<HttpResult<void>> start_tls(TlsContext context, Url server);

  // Zero when the other end has closed.
  [[nodiscard]] Task<HttpResult<std::size_t>> read_some(std::span<char> buffer);
  [[nodiscard]] Task<HttpResult<void>> write(std::string_view data);

  // For an idle connection: whether the other end has neither closed it nor sent anything.
  [[nodiscard]] bool is_quiet() const;
  // "host:port", for messages.
  [[nodiscard]] const std::string& peer() const;

 private:
  struct Streams;
  std::shared_ptr<Streams> streams_;
};

}  // namespace gpu_runner
