// One connection to a server: TCP with a deadline, a tunnel through a proxy, TLS, and an HTTP/1.1
// request with its response.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "protocol/async/task.hpp"
#include "protocol/http/message.hpp"
#include "protocol/http/tls.hpp"
#include "protocol/http/url.hpp"
#include "support/process.hpp"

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

// Where a request goes, as the connection's other end must be told.
struct Addressing {
  // A path for a server, a whole URL for a proxy, "host:port" for CONNECT.
  std::string target;
  std::string host;
  std::string proxy_authorization;
};

// What can be said of the connection afterwards, also after an error.
struct ExchangeState {
  // Some of a response has come.
  bool answered = false;
  bool reusable = false;
};

// The caller sets the deadline. For a request with a sink, each piece that arrives moves it.
[[nodiscard]] Task<HttpResult<>> exchange(Connection& connection, const HttpRequest& request,
                                          const Addressing& addressing, ExchangeState& state);

struct Route {
  Url server;
  std::optional<Url> proxy;
  // Whether the proxy is asked to CONNECT. It must be for https; plain http can be forwarded.
  bool tunnel = false;
};

// Through the proxy that the node or `environment` names, with a tunnel only for https.
[[nodiscard]] HttpResult<Route> route_to(const Url& server, const Environment& environment);

// Gives a connection that is ready for the first request, with `deadline` still set.
[[nodiscard]] Task<HttpResult<Connection>> dial(Route route, TlsContext trust, Deadline deadline);

// The error for a proxy's answer that is not the server's.
[[nodiscard]] tl::unexpected<HttpError> proxy_refusal(const Route& route, int status);

}  // namespace gpu_runner
