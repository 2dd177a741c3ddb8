// An HTTP/1.1 client for coroutines, with TLS, proxies and keep-alive.
#pragma once

#include <memory>
#include <string_view>

#include "protocol/async/task.hpp"
#include "protocol/http/message.hpp"
#include "support/process.hpp"

namespace gpu_runner {

class Connection;
struct Url;

// For one event loop, which it must not outlive. Copies share their idle connections.
class HttpClient {
 public:
  // Trusts `ca_pem` beside the system's certificates, and takes proxies from `environment`.
  [[nodiscard]] static Result<HttpClient> make(std::string_view ca_pem,
                                               Environment environment = current_environment());

  // Any number of calls may run at once. Every status is a response, not an error.
  [[nodiscard]] Task<HttpResult<>> send(HttpRequest request) const;

  // A connection of the caller's own, for a protocol that takes over from HTTP. A proxy is always
  // asked for a tunnel. The deadline is still set.
  [[nodiscard]] Task<HttpResult<Connection>> connect(Url server, Milliseconds timeout) const;

 private:
  class Session;
  std::shared_ptr<Session> session_;
};

}  // namespace gpu_runner
