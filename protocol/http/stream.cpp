#include "protocol/http/stream.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <cstring>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr std::size_t longest_head = 64 * kib;
constexpr std::size_t input_size = 256 * kib;

// Keeps the head, and points at each piece of the body where it lies in the input.
template <bool is_request>
class MessageParser final : public http::basic_parser<is_request> {
 public:
  MessageParser(HttpHead& head, std::string_view& piece) : head_(head), piece_(piece) {
    this->header_limit(longest_head);
    this->body_limit(std::numeric_limits<std::uint64_t>::max());
  }

 private:
  void on_request_impl(http::verb, Text method, Text target, int, error_code&) override {
    head_.method = method;
    head_.target = target;
  }
  void on_response_impl(int status, Text, int, error_code&) override { head_.status = status; }
  void on_field_impl(http::field field, Text name, Text value, error_code&) override {
    // Trailers would change a head that its reader has already judged.
    if (field == http::field::transfer_encoding || this->is_header_done()) return;
    head_.headers.emplace_back(name, value);
  }
  std::size_t on_body_impl(Text body, error_code&) override {
    piece_ = body;
    return body.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t, Text body, error_code& error) override {
    return on_body_impl(body, error);
  }
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  HttpHead& head_;
  std::string_view& piece_;
};

bool has_no_body(int status) {
  return (status >= 100 && status < 200) || status == 204 || status == 304;
}

Result<std::string> serialize(const HttpHead& head, std::optional<std::uint64_t> length) {
  const std::string_view reason = http::obsolete_reason(http::int_to_status(head.status));
  std::vector<std::string> lines{head.status == 0
                                     ? fmt::format("{} {} HTTP/1.1", head.method, head.target)
                                     : fmt::format("HTTP/1.1 {} {}", head.status, reason)};
  for (const auto& [name, value] : head.headers) {
    if (equals_ignoring_case(name, "Content-Length")) continue;
    if (equals_ignoring_case(name, "Transfer-Encoding")) continue;
    lines.push_back(fmt::format("{}: {}", name, value));
  }
  if (!has_no_body(head.status)) {
    lines.push_back(length ? fmt::format("Content-Length: {}", *length)
                           : "Transfer-Encoding: chunked");
  }
  const auto breaks = [](const std::string& line) {
    return line.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos;
  };
  if (std::ranges::any_of(lines, breaks)) return fail("an HTTP header holds a line break");
  return join(lines, "\r\n") + "\r\n\r\n";
}

}  // namespace

// The message that is being read. Beast has one type for requests and another for responses.
class HttpStream::Parser {
 public:
  HttpHead head;
  std::string_view piece;
  std::optional<MessageParser<true>> request;
  std::optional<MessageParser<false>> response;

  auto use(const auto& action) { return request ? action(*request) : action(*response); }
  bool has_head() {
    return use([](auto& parser) { return parser.is_header_done(); });
  }
  bool is_done() {
    return use([](auto& parser) { return parser.is_done(); });
  }
};

std::string_view HttpHead::header(std::string_view name) const {
  return find_header(headers, name);
}

HttpStream::HttpStream(Fd socket) : socket_(std::move(socket)), input_(input_size) {}
HttpStream::HttpStream(HttpStream&&) noexcept = default;
HttpStream& HttpStream::operator=(HttpStream&&) noexcept = default;
HttpStream::~HttpStream() = default;

Result<std::optional<HttpHead>> HttpStream::read_request() {
  TRY(skip_body());
  if (parser_ && parser_->request && !parser_->request->keep_alive()) return std::nullopt;
  parser_ = std::make_unique<Parser>();
  parser_->request.emplace(parser_->head, parser_->piece);
  while (!parser_->has_head()) {
    TRY_ASSIGN(const bool more, advance());
    if (!more) return std::nullopt;
  }
  if (equals_ignoring_case(parser_->head.header("Expect"), "100-continue")) {
    TRY(send_all(fd(), "HTTP/1.1 100 Continue\r\n\r\n"));
  }
  return parser_->head;
}

Result<HttpHead> HttpStream::read_response(std::string_view method) {
  TRY(skip_body());
  do {
    parser_ = std::make_unique<Parser>();
    parser_->response.emplace(parser_->head, parser_->piece).skip(method == "HEAD");
    while (!parser_->has_head()) {
      TRY_ASSIGN(const bool more, advance());
      if (!more) return fail("the connection was closed without an answer");
    }
  } while (parser_->head.status == 100);
  return parser_->head;
}

std::optional<std::uint64_t> HttpStream::body_length() const {
  const auto length = parser_->use([](auto& parser) { return parser.content_length(); });
  if (length) return *length;
  const bool open_ended = parser_->use([](auto& parser) { return parser.chunked(); }) ||
                          (parser_->response && !has_no_body(parser_->head.status));
  return open_ended ? std::nullopt : std::optional<std::uint64_t>(0);
}

Result<std::string_view> HttpStream::read_piece() {
  while (parser_->piece.empty() && !parser_->is_done()) {
    TRY_ASSIGN(const bool more, advance());
    if (!more) break;
  }
  return std::exchange(parser_->piece, {});
}

Result<std::string> HttpStream::read_body(std::size_t limit) {
  std::string body;
  for (;;) {
    TRY_ASSIGN(const std::string_view piece, read_piece());
    if (piece.empty()) return body;
    if (body.size() + piece.size() > limit) return fail("the body is longer than {} bytes", limit);
    body += piece;
  }
}

std::string HttpStream::take_unread() {
  const std::size_t begin = std::exchange(begin_, end_);
  return {input_.data() + begin, end_ - begin};
}

Result<> HttpStream::write(const HttpHead& head, std::string_view body) {
  TRY_ASSIGN(std::string text, serialize(head, body.size()));
  return send_all(fd(), text.append(body));
}

Result<> HttpStream::write_head(const HttpHead& head, std::optional<std::uint64_t> length) {
  TRY_ASSIGN(const std::string text, serialize(head, length));
  writing_chunks_ = !length && !has_no_body(head.status);
  return send_all(fd(), text);
}

Result<> HttpStream::write_piece(std::string_view piece) {
  if (!writing_chunks_ || piece.empty()) return send_all(fd(), piece);
  return send_all(fd(), fmt::format("{:x}\r\n{}\r\n", piece.size(), piece));
}

Result<> HttpStream::end_body() {
  return std::exchange(writing_chunks_, false) ? send_all(fd(), "0\r\n\r\n") : Result<>();
}

Result<> HttpStream::skip_body() {
  while (parser_) {
    TRY_ASSIGN(const std::string_view piece, read_piece());
    if (piece.empty()) break;
  }
  return {};
}

Result<bool> HttpStream::advance() {
  error_code error = http::error::need_more;
  if (begin_ < end_) {
    error.clear();
    const boost::asio::const_buffer input(input_.data() + begin_, end_ - begin_);
    begin_ += parser_->use([&](auto& parser) { return parser.put(input, error); });
  }
  if (!error) return true;
  if (error != http::error::need_more) return fail("this is not HTTP: {}", error.message());

  std::memmove(input_.data(), input_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  if (end_ == input_.size()) return fail("this is not HTTP: a line is too long");
  if (wait_) TRY(wait_());
  const ssize_t count = TEMP_FAILURE_RETRY(::recv(fd(), &input_[end_], input_.size() - end_, 0));
  if (count < 0) return fail_errno("the connection broke");
  end_ += static_cast<std::size_t>(count);
  if (count > 0) return true;

  if (!parser_->use([](auto& parser) { return parser.got_some(); })) return false;
  error.clear();
  parser_->use([&](auto& parser) { parser.put_eof(error); });
  if (error) return fail("the connection was closed in the middle of a message");
  return false;
}

Result<> send_all(int socket, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::send(socket, data.data(), data.size(), MSG_NOSIGNAL));
    if (count < 0) return fail_errno("the connection broke");
    data.remove_prefix(static_cast<std::size_t>(count));
  }
  return {};
}

}  // namespace gpu_runner
