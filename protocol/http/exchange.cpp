#include "protocol/http/exchange.hpp"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "support/version.hpp"

namespace gpu_runner {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
using Kind = HttpError::Kind;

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

}  // namespace gpu_runner
