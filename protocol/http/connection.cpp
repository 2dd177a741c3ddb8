#include "protocol/http/connection.hpp"

#include <poll.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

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

}  // namespace gpu_runner
