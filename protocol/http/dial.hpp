// Reaching a server, directly or through a proxy, for any protocol that starts as HTTP.
#pragma once

#include <optional>

#include "protocol/http/connection.hpp"
#include "support/process.hpp"

namespace gpu_runner {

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
