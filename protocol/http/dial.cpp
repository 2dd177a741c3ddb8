#include "protocol/http/dial.hpp"

#include "protocol/http/exchange.hpp"
#include "protocol/http/proxy.hpp"

namespace gpu_runner {
namespace {

Task<HttpResult<void>> open_tunnel(Connection& connection, const Route& route) {
  const HttpRequest request{.method = "CONNECT"};
  const Addressing addressing{.target = route.server.endpoint(),
                              .host = route.server.endpoint(),
                              .proxy_authorization = proxy_authorization(*route.proxy)};
  ExchangeState state;
  CO_TRY_ASSIGN(const auto response, co_await exchange(connection, request, addressing, state));
  if (!response.ok()) co_return proxy_refusal(route, response.status);
  co_return HttpResult<void>();
}

}  // namespace

HttpResult<Route> route_to(const Url& server, const Environment& environment) {
  const auto proxy = proxy_for(server, environment);
  if (!proxy) return http_failure(HttpError::Kind::request, "{}", proxy.error().message);
  return Route{.server = server, .proxy = *proxy, .tunnel = *proxy && server.secure()};
}

tl::unexpected<HttpError> proxy_refusal(const Route& route, int status) {
  auto refusal = http_failure(
      HttpError::Kind::network, "the proxy {} did not connect to {} (status {}); {}",
      route.proxy->endpoint(), route.server.endpoint(), status, proxy_remedy(route.server, status));
  refusal.value().proxy_status = status;
  return refusal;
}

Task<HttpResult<Connection>> dial(Route route, TlsContext trust, Deadline deadline) {
  Connection connection(co_await boost::asio::this_coro::executor);
  connection.set_deadline(deadline);
  auto connected = co_await connection.connect(route.proxy.value_or(route.server));
  if (!connected && route.proxy) {
    connected.error().message +=
        fmt::format(" (the proxy in network.proxy or {}_proxy)", route.server.scheme);
  }
  CO_TRY(std::move(connected));
  if (route.tunnel) CO_TRY(co_await open_tunnel(connection, route));
  if (route.server.secure()) CO_TRY(co_await connection.start_tls(trust, route.server));
  co_return connection;
}

}  // namespace gpu_runner
