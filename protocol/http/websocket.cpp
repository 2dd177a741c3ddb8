#include "protocol/http/websocket.hpp"

#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/bind_handler.hpp>
#include <boost/beast/core/buffers_prefix.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <functional>

#include "protocol/http/connection.hpp"

namespace gpu_runner {
namespace {

namespace asio = boost::asio;
namespace websocket = boost::beast::websocket;
using boost::system::error_code;

}  // namespace

struct WebSocket::State {
  // A Connection, with its proxy, TLS and deadline, as the stream that Beast wants.
  struct Stream {
    using executor_type = Executor;
    using Done = std::function<void(error_code, std::size_t)>;

    [[nodiscard]] Executor get_executor() const { return executor; }

    template <typename Buffers, typename Handler>
    void async_read_some(const Buffers& buffers, Handler handler) {
      const asio::mutable_buffer space = boost::beast::buffers_front(buffers);
      start(connection.read_some({static_cast<char*>(space.data()), space.size()}),
            erase(std::move(handler)));
    }
    template <typename Buffers, typename Handler>
    void async_write_some(const Buffers& buffers, Handler handler) {
      start(write(boost::beast::buffers_to_string(buffers)), erase(std::move(handler)));
    }
    template <typename Handler>
    friend void async_teardown(boost::beast::role_type, Stream& stream, Handler&& handler) {
      asio::post(stream.executor,
                 boost::beast::bind_front_handler(std::forward<Handler>(handler), error_code()));
    }
    friend void beast_close_socket(Stream& stream) { stream.connection.set_deadline({}); }

    template <typename Handler>
    static Done erase(Handler handler) {
      return [held = std::make_shared<Handler>(std::move(handler))](
                 error_code error, std::size_t count) { (*held)(error, count); };
    }
    void start(Task<HttpResult<std::size_t>> task, Done done) const {
      asio::co_spawn(executor, std::move(task),
                     [done = std::move(done)](const std::exception_ptr&,
                                              const HttpResult<std::size_t>& moved) {
                       const std::size_t count = moved.value_or(0);
                       done(count == 0 ? asio::error::eof : error_code(), count);
                     });
    }
    Task<HttpResult<std::size_t>> write(std::string data) {
      CO_TRY(co_await connection.write(data));
      co_return data.size();
    }

    Connection connection;
    Executor executor;
  };

  State(Stream stream, Milliseconds limit) : socket(std::move(stream)), timeout(limit) {}

  // Beast answers pings and the server's goodbye while it reads.
  static Task<> listen(std::shared_ptr<State> self) {
    std::array<char, kib> dropped{};
    error_code error;
    while (!error) {
      co_await self->socket.async_read_some(asio::buffer(dropped),
                                            asio::redirect_error(asio::use_awaitable, error));
    }
  }

  // These two stand around each call to Beast.
  auto begin() {
    socket.next_layer().connection.set_deadline(deadline_in(timeout));
    return asio::redirect_error(asio::use_awaitable, error);
  }
  HttpResult<void> end() {
    Connection& connection = socket.next_layer().connection;
    connection.set_deadline(Deadline::max());
    next_ping = deadline_in(std::chrono::seconds(20));
    if (!error) return {};
    return http_failure(HttpError::Kind::network, "the WebSocket to {} failed: {}",
                        connection.peer(), error.message());
  }

  websocket::stream<Stream, false> socket;
  Milliseconds timeout;
  Deadline next_ping;
  error_code error;
};

Task<HttpResult<WebSocket>> WebSocket::open(HttpClient http, HttpRequest request) {
  if (request.url.starts_with("ws")) request.url.replace(0, 2, "http");
  const auto url = parse_url(request.url);
  if (!url) co_return http_failure(HttpError::Kind::request, "{}", url.error().message);
  CO_TRY(check_request(request));
  CO_TRY_ASSIGN(Connection connection, co_await http.connect(*url, request.timeout));
  const Executor executor = co_await asio::this_coro::executor;
  auto state =
      std::make_shared<State>(State::Stream{std::move(connection), executor}, request.timeout);
  // As the official runner cuts its messages.
  state->socket.write_buffer_bytes(kib);
  state->socket.set_option(
      websocket::stream_base::decorator([headers = request.headers](websocket::request_type& head) {
        for (const auto& [name, value] : headers) {
          head.set(name, value);
        }
      }));
  const std::string host = url->authority();
  co_await state->socket.async_handshake(host, url->target, state->begin());
  CO_TRY(state->end());
  asio::co_spawn(executor, State::listen(state), asio::detached);
  co_return WebSocket(std::move(state));
}

WebSocket::~WebSocket() {
  if (state_) beast_close_socket(state_->socket.next_layer());
}

Task<HttpResult<void>> WebSocket::send_text(std::string text) {
  co_await state_->socket.async_write(asio::buffer(text), state_->begin());
  co_return state_->end();
}

Task<HttpResult<void>> WebSocket::keep_alive() {
  if (state_->socket.is_open() && std::chrono::steady_clock::now() < state_->next_ping) {
    co_return HttpResult<void>();
  }
  const websocket::ping_data nothing;
  co_await state_->socket.async_ping(nothing, state_->begin());
  co_return state_->end();
}

Task<> WebSocket::close(Milliseconds patience) {
  state_->timeout = patience;
  const websocket::close_reason normal(websocket::close_code::normal);
  co_await state_->socket.async_close(normal, state_->begin());
}

}  // namespace gpu_runner
