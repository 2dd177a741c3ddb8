// Blocking HTTP/1.1 on a connected socket, for either end. Bodies of any size pass in pieces.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "protocol/http/message.hpp"

namespace gpu_runner {

// A request has a method and a target; a response has a status.
struct HttpHead {
  std::string method;
  std::string target;
  int status = 0;
  // Those that are read lack Transfer-Encoding. In those that are written, it and Content-Length
  // are replaced by what is true of the body.
  HttpHeaders headers;

  // By its name in any letter case; empty if it is missing.
  [[nodiscard]] std::string_view header(std::string_view name) const;
};

// One thread may read while another writes. After an error it is of no further use.
class HttpStream {
 public:
  explicit HttpStream(Fd socket);
  HttpStream(HttpStream&&) noexcept;
  HttpStream& operator=(HttpStream&&) noexcept;
  ~HttpStream();

  // Each first passes over what is left of the last body. Nothing once the peer has closed, or has
  // said that it would.
  [[nodiscard]] Result<std::optional<HttpHead>> read_request();
  // `method` is that of the request.
  [[nodiscard]] Result<HttpHead> read_response(std::string_view method);

  // Of the message that is being read; nothing if it is chunked or ends with the connection.
  [[nodiscard]] std::optional<std::uint64_t> body_length() const;
  // Empty at the body's end. Valid until the next call.
  [[nodiscard]] Result<std::string_view> read_piece();
  [[nodiscard]] Result<std::string> read_body(std::size_t limit);
  // What has arrived beyond the head, for a protocol that takes over from HTTP.
  [[nodiscard]] std::string take_unread();

  [[nodiscard]] Result<> write(const HttpHead& head, std::string_view body);
  // Without a length the body is chunked, and end_body() must follow its pieces. With one, the
  // caller may also write it straight to fd().
  [[nodiscard]] Result<> write_head(const HttpHead& head, std::optional<std::uint64_t> length);
  [[nodiscard]] Result<> write_piece(std::string_view piece);
  [[nodiscard]] Result<> end_body();

  // `wait` is called before each read from the socket. Its error ends the read.
  void wait_with(std::function<Result<>()> wait) { wait_ = std::move(wait); }

  [[nodiscard]] int fd() const { return socket_.get(); }

 private:
  class Parser;

  [[nodiscard]] Result<> skip_body();
  // Lets the parser take one step, and says whether there was more to read.
  [[nodiscard]] Result<bool> advance();

  Fd socket_;
  std::function<Result<>()> wait_;
  std::unique_ptr<Parser> parser_;
  std::vector<char> input_;
  // The part of input_ that the parser has not taken.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool writing_chunks_ = false;
};

// Like write_all(), but a peer that has gone is an error and not a signal.
[[nodiscard]] Result<> send_all(int socket, std::string_view data);

}  // namespace gpu_runner
