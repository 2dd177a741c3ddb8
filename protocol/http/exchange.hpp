// One HTTP/1.1 request and its response on a connection. Only exchange.cpp includes Beast.
#pragma once

#include <string>

#include "protocol/http/connection.hpp"
#include "protocol/http/message.hpp"

namespace gpu_runner {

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

}  // namespace gpu_runner
