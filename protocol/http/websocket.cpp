// Beast's WebSocket stream wants to own the socket, which Connection does, and takes longer to
// compile than the rest of the client. Sending needs only the framing of RFC 6455, section 5.
#include "protocol/http/websocket.hpp"

#include <openssl/sha.h>

#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "protocol/http/connection.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;

enum class Opcode : unsigned char { continuation = 0, text = 1, close = 8, ping = 9, pong = 10 };

constexpr unsigned final_bit = 0x80;
constexpr unsigned mask_bit = 0x80;
constexpr std::size_t longest_short_length = 125;
constexpr std::size_t two_byte_length = 126;
// As the official runner cuts its messages.
constexpr std::size_t fragment_size = kib;
constexpr std::chrono::seconds longest_silence{20};

std::string random_bytes(std::size_t count) {
  Sha256 hash;
  hash.update(random_hex(count));
  return hash.finish().substr(0, count);
}

// A text of any length, or a control frame's short payload.
std::string encode_message(Opcode opcode, std::string_view payload) {
  std::string frames;
  do {
    const std::string_view piece = payload.substr(0, fragment_size);
    payload.remove_prefix(piece.size());
    frames += static_cast<char>(static_cast<unsigned>(opcode) | (payload.empty() ? final_bit : 0));
    frames += static_cast<char>(mask_bit | std::min(piece.size(), two_byte_length));
    if (piece.size() > longest_short_length) {
      frames += static_cast<char>(piece.size() >> 8U);
      frames += static_cast<char>(piece.size() & 0xffU);
    }
    const std::string mask = random_bytes(4);
    frames += mask;
    for (std::size_t i = 0; i < piece.size(); ++i) {
      frames += static_cast<char>(piece[i] ^ mask[i % 4]);
    }
    opcode = Opcode::continuation;
  } while (!payload.empty());
  return frames;
}

std::string accept_value(const std::string& key) {
  const std::string text = key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const std::vector<unsigned char> bytes(text.begin(), text.end());
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1(bytes.data(), bytes.size(), digest.data());
  return to_base64(std::string(digest.begin(), digest.end()));
}

// False when the connection has ended. Only the last 125 bytes are sure to be in `bytes`.
Task<bool> read_bytes(Connection& connection, std::uint64_t count, std::string& bytes) {
  std::array<char, 4 * kib> buffer{};
  bytes.clear();
  while (count > 0) {
    const std::span<char> space(buffer.data(), std::min<std::uint64_t>(count, buffer.size()));
    const auto read = co_await connection.read_some(space);
    if (!read || *read == 0) co_return false;
    if (bytes.size() > longest_short_length) bytes.clear();
    bytes.append(buffer.data(), *read);
    count -= *read;
  }
  co_return true;
}

std::uint64_t big_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (const char byte : bytes) {
    number = (number << 8U) | static_cast<unsigned char>(byte);
  }
  return number;
}

// Nothing when the connection has ended.
Task<std::optional<Opcode>> read_frame(Connection& connection, std::string& payload) {
  bool open = co_await read_bytes(connection, 2, payload);
  if (!open) co_return std::nullopt;
  const std::uint64_t head = big_endian(payload);
  std::uint64_t length = head & 0x7fU;
  if (length > longest_short_length) {
    open = co_await read_bytes(connection, length == two_byte_length ? 2 : 8, payload);
    length = big_endian(payload);
  }
  if (open) open = co_await read_bytes(connection, length, payload);
  if (!open) co_return std::nullopt;
  co_return static_cast<Opcode>((head >> 8U) & 0x0fU);
}

}  // namespace

struct WebSocket::State {
  static Task<> listen(std::shared_ptr<State> self) {
    std::string payload;
    for (;;) {
      const auto opcode = co_await read_frame(self->connection, payload);
      if (!opcode || opcode == Opcode::close) break;
      if (opcode == Opcode::ping) self->unanswered_ping = payload.substr(0, longest_short_length);
    }
    self->ended = true;
  }

  Task<HttpResult<void>> send(Opcode opcode, std::string payload) {
    if (ended) {
      co_return http_failure(HttpError::Kind::network, "{} closed the WebSocket",
                             connection.peer());
    }
    const std::string frames = encode_message(opcode, payload);
    connection.set_deadline(deadline_in(timeout));
    auto written = co_await connection.write(frames);
    connection.set_deadline(Deadline::max());
    last_sent = Clock::now();
    co_return written;
  }

  Connection connection;
  Milliseconds timeout;
  Clock::time_point last_sent = Clock::now();
  std::optional<std::string> unanswered_ping;
  bool ended = false;
};

Task<HttpResult<WebSocket>> WebSocket::open(HttpClient http, HttpRequest request) {
  if (request.url.starts_with("ws")) request.url.replace(0, 2, "http");
  const auto url = parse_url(request.url);
  if (!url) co_return http_failure(HttpError::Kind::request, "{}", url.error().message);
  const std::string key = to_base64(random_bytes(16));
  request.headers.emplace_back("Connection", "Upgrade");
  request.headers.emplace_back("Upgrade", "websocket");
  request.headers.emplace_back("Sec-WebSocket-Key", key);
  request.headers.emplace_back("Sec-WebSocket-Version", "13");
  CO_TRY(check_request(request));

  CO_TRY_ASSIGN(Connection connection, co_await http.connect(*url, request.timeout));
  const Addressing addressing{url->target, url->authority()};
  ExchangeState exchanged;
  CO_TRY_ASSIGN(const auto response, co_await exchange(connection, request, addressing, exchanged));
  if (response.status != 101 || response.header("Sec-WebSocket-Accept") != accept_value(key)) {
    co_return http_failure(HttpError::Kind::response, "{} did not open a WebSocket (status {})",
                           url->authority(), response.status);
  }
  connection.set_deadline(Deadline::max());
  auto state = std::make_shared<State>(State{std::move(connection), request.timeout});
  const Executor executor = co_await boost::asio::this_coro::executor;
  boost::asio::co_spawn(executor, State::listen(state), boost::asio::detached);
  co_return WebSocket(std::move(state));
}

WebSocket::~WebSocket() {
  if (state_) state_->connection.set_deadline(Clock::now());
}

Task<HttpResult<void>> WebSocket::send_text(std::string text) {
  return state_->send(Opcode::text, std::move(text));
}

Task<HttpResult<void>> WebSocket::keep_alive() {
  const auto ping = std::exchange(state_->unanswered_ping, std::nullopt);
  const bool idle = Clock::now() - state_->last_sent > longest_silence;
  if (!ping && !idle && !state_->ended) co_return HttpResult<void>();
  const std::string payload = ping.value_or("");
  co_return co_await state_->send(ping ? Opcode::pong : Opcode::ping, payload);
}

Task<> WebSocket::close(Milliseconds patience) {
  const std::string normal_closure = "\x03\xe8";
  const Deadline deadline = deadline_in(patience);
  state_->timeout = patience;
  const auto sent = co_await state_->send(Opcode::close, normal_closure);
  boost::asio::steady_timer timer(co_await boost::asio::this_coro::executor);
  while (sent && !state_->ended && Clock::now() < deadline) {
    timer.expires_after(Milliseconds(10));
    co_await timer.async_wait(boost::asio::use_awaitable);
  }
}

}  // namespace gpu_runner
