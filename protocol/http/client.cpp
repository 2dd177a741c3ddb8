#include "protocol/http/client.hpp"

#include <algorithm>
#include <list>

#include "protocol/http/connection.hpp"
#include "protocol/http/node_network.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Kind = HttpError::Kind;

constexpr std::size_t most_idle_connections = 16;
// Routers drop idle connections without a word, and a request sent on one waits out its deadline.
constexpr std::chrono::seconds longest_idle_time{30};

bool only_reads(const HttpRequest& request) {
  return request.method == "GET" || request.method == "HEAD";
}

bool is_redirect(const HttpResponse& response) {
  const int status = response.status;
  return ((status >= 301 && status <= 303) || status == 307 || status == 308) &&
         !response.header("Location").empty();
}

// Any other header might be a credential.
void keep_harmless_headers(HttpHeaders& headers) {
  std::erase_if(headers, [](const auto& header) {
    const std::string name = to_lower(header.first);
    return name != "accept" && name != "range" && name != "user-agent";
  });
}

HttpResult<Url> redirect_target(const Url& from, const HttpResponse& response) {
  auto to = resolve_url(from, response.header("Location"));
  if (!to) {
    return http_failure(Kind::response, "cannot follow a redirect from {}: {}", from.authority(),
                        to.error().message);
  }
  if (from.secure() && !to->secure()) {
    return http_failure(Kind::response, "{} redirects from https to http, which is not followed",
                        from.authority());
  }
  return std::move(*to);
}

Addressing addressing_for(const Route& route) {
  if (!route.proxy || route.tunnel) return {route.server.target, route.server.authority()};
  return {route.server.text(), route.server.authority(), proxy_authorization(*route.proxy)};
}

}  // namespace

class HttpClient::Session {
 public:
  Session(TlsContext trust, Environment environment)
      : trust_(std::move(trust)), environment_(std::move(environment)) {}

  // `self` keeps the session alive.
  static Task<HttpResult<>> send(std::shared_ptr<Session> self, HttpRequest request) {
    CO_TRY(check_request(request));
    auto parsed = parse_url(request.url);
    if (!parsed) co_return http_failure(Kind::request, "{}", parsed.error().message);
    Url url = std::move(*parsed);
    const Deadline deadline = deadline_in(request.timeout);
    for (int followed = 0;; ++followed) {
      CO_TRY_ASSIGN(auto response, co_await self->send_to(url, request, deadline));
      if (request.redirects == 0 || !only_reads(request) || !is_redirect(response)) {
        co_return response;
      }
      if (followed == request.redirects) {
        co_return http_failure(Kind::response, "{} redirects more than {} times", url.authority(),
                               followed);
      }
      CO_TRY_ASSIGN(Url next, redirect_target(url, response));
      if (next.origin() != url.origin()) keep_harmless_headers(request.headers);
      url = std::move(next);
    }
  }

  static Task<HttpResult<Connection>> connect(std::shared_ptr<Session> self, Url server,
                                              Deadline deadline) {
    CO_TRY_ASSIGN(Route route, route_to(server, self->environment_));
    route.tunnel = route.proxy.has_value();
    co_return co_await dial(route, self->trust_, deadline);
  }

 private:
  struct Idle {
    std::string origin;
    Connection connection;
    Deadline expiry;
  };

  Task<HttpResult<>> send_to(const Url& url, const HttpRequest& request, Deadline deadline) {
    CO_TRY_ASSIGN(const Route route, route_to(url, environment_));
    ExchangeState state;
    bool maybe_sent = false;
    if (auto idle = take_idle(url.origin())) {
      idle->set_deadline(deadline);
      auto response = co_await send_on(std::move(*idle), route, request, state);
      // The server may have closed the connection just as the request went out.
      const bool stale = !response && !state.answered && response.error().kind == Kind::network;
      if (!stale || !(request.repeatable || only_reads(request))) co_return response;
      maybe_sent = true;
    }
    auto fresh = co_await dial(route, trust_, deadline);
    if (fresh) co_return co_await send_on(std::move(*fresh), route, request, state);
    fresh.error().maybe_sent = maybe_sent;
    co_return tl::unexpected(std::move(fresh).error());
  }

  Task<HttpResult<>> send_on(Connection connection, const Route& route, const HttpRequest& request,
                             ExchangeState& state) {
    const Addressing addressing = addressing_for(route);
    auto response = co_await exchange(connection, request, addressing, state);
    if (!response) response.error().maybe_sent = true;
    if (response && response->status == 407 && route.proxy) co_return proxy_refusal(route, 407);
    if (state.reusable) keep_idle(route.server.origin(), std::move(connection));
    co_return response;
  }

  std::optional<Connection> take_idle(const std::string& origin) {
    const auto time = std::chrono::steady_clock::now();
    idle_.remove_if(
        [&](const Idle& each) { return each.expiry < time || !each.connection.is_quiet(); });
    const auto found = std::ranges::find(idle_, origin, &Idle::origin);
    if (found == idle_.end()) return std::nullopt;
    Connection connection = std::move(found->connection);
    idle_.erase(found);
    return connection;
  }

  void keep_idle(std::string origin, Connection connection) {
    connection.set_deadline(Deadline::max());
    idle_.push_front({std::move(origin), std::move(connection), deadline_in(longest_idle_time)});
    if (idle_.size() > most_idle_connections) idle_.pop_back();
  }

  TlsContext trust_;
  Environment environment_;
  // The most recently used comes first.
  std::list<Idle> idle_;
};

Result<HttpClient> HttpClient::make(std::string_view ca_pem, Environment environment) {
  TRY_ASSIGN(TlsContext trust, TlsContext::make(ca_pem));
  HttpClient client;
  client.session_ = std::make_shared<Session>(std::move(trust), std::move(environment));
  return client;
}

Task<HttpResult<>> HttpClient::send(HttpRequest request) const {
  return Session::send(session_, std::move(request));
}

Task<HttpResult<Connection>> HttpClient::connect(Url server, Milliseconds timeout) const {
  return Session::connect(session_, std::move(server), deadline_in(timeout));
}

}  // namespace gpu_runner
