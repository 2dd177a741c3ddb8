#include "protocol/http/connection.hpp"

#include <poll.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "protocol/http/node_network.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Kind = HttpError::Kind;

// An address that never answers, as with broken IPv6, must leave time for the next.
constexpr std::chrono::seconds time_per_address{5};

auto into(error_code& error) {
  return asio::redirect_error(asio::use_awaitable, error);
}

// getaddrinfo() cannot be cancelled, so at the deadline it is left to finish on its own.
Task<HttpResult<std::vector<tcp::endpoint>>> resolve(Url server, Deadline deadline) {
  std::vector<tcp::endpoint> addresses;
  if (is_ip_address(server.host)) {
    addresses.emplace_back(asio::ip::make_address(server.host), server.port);
    co_return addresses;
  }
  struct Lookup {
    asio::steady_timer done;
    error_code error = asio::error::timed_out;
    tcp::resolver::results_type results;
  };
  const Executor executor = co_await asio::this_coro::executor;
  const auto lookup = std::make_shared<Lookup>(Lookup{asio::steady_timer(executor, deadline)});
  tcp::resolver resolver(executor);
  resolver.async_resolve(server.host, std::to_string(server.port), tcp::resolver::numeric_service,
                         [lookup](error_code error, tcp::resolver::results_type results) {
                           lookup->error = error;
                           lookup->results = std::move(results);
                           lookup->done.cancel();
                         });
  error_code cancelled;
  co_await lookup->done.async_wait(into(cancelled));
  if (lookup->error) {
    co_return http_failure(cancelled ? Kind::network : Kind::timeout,
                           "cannot look up the host {}: {}", server.host, lookup->error.message());
  }
  addresses.assign(lookup->results.begin(), lookup->results.end());
  co_return addresses;
}

}  // namespace

struct Connection::Streams : std::enable_shared_from_this<Streams> {
  explicit Streams(const Executor& executor) : socket(executor), watchdog(executor) {}

  void close() {
    error_code ignored;
    std::ignore = socket.close(ignored);
  }

  void close_at(Deadline time) {
    watchdog.expires_at(time);
    if (time == Deadline::max()) return;
    watchdog.async_wait([weak = weak_from_this()](error_code) {
      // The timer may have been set anew after this call was queued.
      const auto self = weak.lock();
      if (self && self->watchdog.expiry() <= std::chrono::steady_clock::now()) self->close();
    });
  }

  [[nodiscard]] bool overdue() const { return deadline <= std::chrono::steady_clock::now(); }

  [[nodiscard]] tl::unexpected<HttpError> failure(std::string_view what, error_code error) const {
    if (overdue()) return http_failure(Kind::timeout, "{} did not answer in time", peer);
    if (error == asio::error::operation_aborted) error = asio::error::timed_out;
    return http_failure(Kind::network, "{} {}: {}", what, peer, error.message());
  }

  tcp::socket socket;
  // Keeps the context alive for `tls`.
  TlsContext trust;
  std::optional<asio::ssl::stream<tcp::socket&>> tls;
  asio::steady_timer watchdog;
  Deadline deadline = Deadline::max();
  std::string peer;
};

Connection::Connection(const Executor& executor) : streams_(std::make_shared<Streams>(executor)) {}

Connection::~Connection() = default;

void Connection::set_deadline(Deadline deadline) {
  streams_->deadline = deadline;
  streams_->close_at(deadline);
}

Task<HttpResult<void>> Connection::connect(Url server) {
  Streams& streams = *streams_;
  streams.peer = server.endpoint();
  CO_TRY_ASSIGN(const auto addresses, co_await resolve(server, streams.deadline));
  error_code error = asio::error::host_not_found;
  for (std::size_t i = 0; error && i < addresses.size() && !streams.overdue(); ++i) {
    const bool last = i + 1 == addresses.size();
    streams.close();
    streams.close_at(last ? streams.deadline
                          : std::min(streams.deadline, deadline_in(time_per_address)));
    co_await streams.socket.async_connect(addresses[i], into(error));
  }
  if (error) co_return streams.failure("cannot connect to", error);
  streams.close_at(streams.deadline);
  std::ignore = streams.socket.set_option(tcp::no_delay(true), error);
  std::ignore = streams.socket.set_option(tcp::socket::keep_alive(true), error);
  co_return HttpResult<void>();
}

Task<HttpResult<void>> Connection::start_tls(TlsContext context, Url server) {
  Streams& streams = *streams_;
  streams.peer = server.endpoint();
  streams.trust = std::move(context);
  // Asio's wrapper of a context would take over its application data, so only a session is given.
  SSL* session = SSL_new(streams.trust.get());
  streams.tls.emplace(streams.socket, session);
  if (const auto set = expect_host(session, server.host); !set) {
    co_return http_failure(Kind::request, "{}", set.error().message);
  }
  error_code error;
  co_await streams.tls->async_handshake(asio::ssl::stream_base::client, into(error));
  if (!error) co_return HttpResult<void>();
  if (const auto problem = certificate_problem(session, server.authority())) {
    co_return http_failure(Kind::certificate, "{}", *problem);
  }
  co_return streams.failure("cannot start TLS with", error);
}

Task<HttpResult<std::size_t>> Connection::read_some(std::span<char> buffer) {
  Streams& streams = *streams_;
  const auto space = asio::buffer(buffer.data(), buffer.size());
  error_code error;
  std::size_t count = 0;
  if (streams.tls) {
    count = co_await streams.tls->async_read_some(space, into(error));
  } else {
    count = co_await streams.socket.async_read_some(space, into(error));
  }
  // Many servers close without TLS's farewell. HTTP's own framing shows what was cut short.
  const bool closed = error == asio::error::eof || error == asio::ssl::error::stream_truncated;
  if (error && !closed) co_return streams.failure("lost the connection to", error);
  co_return count;
}

Task<HttpResult<void>> Connection::write(std::string_view data) {
  Streams& streams = *streams_;
  error_code error;
  while (!data.empty() && !error) {
    if (streams.tls) {
      data.remove_prefix(co_await streams.tls->async_write_some(asio::buffer(data), into(error)));
    } else {
      data.remove_prefix(co_await streams.socket.async_write_some(asio::buffer(data), into(error)));
    }
  }
  if (error) co_return streams.failure("lost the connection to", error);
  co_return HttpResult<void>();
}

bool Connection::is_quiet() const {
  pollfd watched{.fd = streams_->socket.native_handle(), .events = POLLIN};
  return streams_->socket.is_open() && ::poll(&watched, 1, 0) == 0;
}

const std::string& Connection::peer() const {
  return streams_->peer;
}

namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr std::size_t longest_header = 64 * kib;
constexpr std::size_t read_size = 64 * kib;

std::string serialize(const HttpRequest& request, const Addressing& addressing) {
  http::request_header<> head;
  head.method_string(request.method);
  head.target(addressing.target);
  head.set(http::field::host, addressing.host);
  for (const auto& [name, value] : request.headers) {
    head.insert(name, value);
  }
  if (head.count(http::field::user_agent) == 0) {
    head.set(http::field::user_agent, fmt::format("gpu-runner/{}", version()));
  }
  if (!addressing.proxy_authorization.empty()) {
    head.set(http::field::proxy_authorization, addressing.proxy_authorization);
  }
  if (!request.body.empty() || request.method.starts_with('P')) {
    head.set(http::field::content_length, std::to_string(request.body.size()));
  }
  std::ostringstream text;
  text << head << request.body;
  return std::move(text).str();
}

// Turns the bytes of a connection into a response, handing its body on as it comes.
class ResponseReader {
 public:
  ResponseReader(const HttpRequest& request, std::string peer)
      : request_(request), peer_(std::move(peer)) {
    start_message();
  }

  [[nodiscard]] std::span<char> space() {
    return {static_cast<char*>(input_.prepare(read_size).data()), read_size};
  }

  // `count` bytes were put into space(); zero means that the connection has closed.
  HttpResult<void> received(std::size_t count) {
    if (count == 0) return closed();
    input_.commit(count);
    while (input_.size() > 0 && !done()) {
      beast::error_code error;
      input_.consume(parser_->put(input_.data(), error));
      TRY(deliver_body());
      // Beast bounds the header, but not the lines around chunks.
      if (error == http::error::need_more && input_.size() <= longest_header) break;
      if (error) {
        return http_failure(Kind::response, "{} did not answer in HTTP: {}", peer_,
                            error.message());
      }
      if (done() && status() < 200 && status() != 101) start_message();
    }
    return {};
  }

  [[nodiscard]] bool done() const { return parser_->is_done(); }
  [[nodiscard]] bool reusable() const { return input_.size() == 0 && parser_->keep_alive(); }

  [[nodiscard]] HttpResponse finish() {
    response_.status = status();
    for (const auto& field : parser_->get()) {
      response_.headers.emplace_back(field.name_string(), field.value());
    }
    return std::move(response_);
  }

 private:
  [[nodiscard]] int status() const { return static_cast<int>(parser_->get().result_int()); }

  void start_message() {
    parser_.emplace();
    parser_->header_limit(longest_header);
    parser_->body_limit(std::numeric_limits<std::uint64_t>::max());
    parser_->skip(request_.method == "HEAD" || request_.method == "CONNECT");
  }

  HttpResult<void> closed() {
    beast::error_code error = http::error::end_of_stream;
    if (parser_->got_some()) {
      error.clear();
      parser_->put_eof(error);
    }
    if (!error) return {};
    return http_failure(Kind::network, "{} closed the connection before it had answered", peer_);
  }

  HttpResult<void> deliver_body() {
    auto& body = parser_->get().body();
    if (body.size() == 0) return {};
    const std::string_view piece(static_cast<const char*>(body.data().data()), body.size());
    if (request_.sink && status() / 100 == 2) {
      const auto taken = request_.sink(piece);
      if (!taken) return http_failure(Kind::request, "{}", taken.error().message);
    } else if (response_.body.size() + piece.size() > request_.body_limit) {
      return http_failure(Kind::response, "the answer of {} is longer than {} bytes", peer_,
                          request_.body_limit);
    } else {
      response_.body += piece;
    }
    body.clear();
    return {};
  }

  const HttpRequest& request_;
  std::string peer_;
  beast::flat_buffer input_;
  std::optional<http::response_parser<http::basic_dynamic_body<beast::flat_buffer>>> parser_;
  HttpResponse response_;
};

}  // namespace

Task<HttpResult<>> exchange(Connection& connection, const HttpRequest& request,
                            const Addressing& addressing, ExchangeState& state) {
  const std::string text = serialize(request, addressing);
  CO_TRY(co_await connection.write(text));
  ResponseReader reader(request, connection.peer());
  while (!reader.done()) {
    if (request.sink) connection.set_deadline(deadline_in(request.timeout));
    CO_TRY_ASSIGN(const std::size_t count, co_await connection.read_some(reader.space()));
    state.answered = state.answered || count > 0;
    CO_TRY(reader.received(count));
  }
  state.reusable = reader.reusable();
  co_return reader.finish();
}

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
