// A request to the service and its reply.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "agent/services/cache/files/upload.hpp"
#include "protocol/http/stream.hpp"
#include "protocol/value/value.hpp"

namespace gpu_runner::actions_cache {

// "bytes FIRST-LAST/TOTAL", where TOTAL may be "*".
struct ContentRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::optional<std::uint64_t> total;
};

class Call {
 public:
  Call(HttpStream& stream, HttpHead head);

  [[nodiscard]] const HttpHead& head() const { return head_; }
  [[nodiscard]] const std::string& method() const { return head_.method; }
  [[nodiscard]] std::string_view header(std::string_view name) const { return head_.header(name); }
  // What enter() has left of it, still escaped.
  [[nodiscard]] const std::string& path() const { return path_; }
  // Takes `prefix` off the path, if it starts so.
  [[nodiscard]] bool enter(std::string_view prefix);
  [[nodiscard]] std::string query(const std::string& name) const;
  [[nodiscard]] Result<ContentRange> content_range() const;

  [[nodiscard]] std::optional<std::uint64_t> body_length() const { return stream_.body_length(); }
  [[nodiscard]] Pieces pieces();
  [[nodiscard]] Result<std::string> text();
  // With its names in snake_case, since Twirp also allows camelCase.
  [[nodiscard]] Result<Value> json();

 private:
  HttpStream& stream_;
  HttpHead head_;
  std::string path_;
  std::map<std::string, std::string> query_;
};

// A body of any size.
struct Content {
  std::uint64_t size = 0;
  HttpHeaders headers;
  std::function<Result<>(int socket, std::uint64_t offset, std::uint64_t count)> send;
};

[[nodiscard]] Content file_content(Fd file, HttpHeaders headers);

struct Reply {
  int status = 200;
  HttpHeaders headers;
  std::string body;
  // In place of the above. The request's range is applied to it.
  std::optional<Content> content;
};

// An error is the client's if it is bad_input, and otherwise the disk's.
using Answer = Result<Reply>;

[[nodiscard]] Reply json_reply(const Value& body, int status = 200);
// Always JSON: clients retry for a minute after anything else.
[[nodiscard]] Reply refusal(int status, std::string_view message);
[[nodiscard]] Reply no_such_call();

// Takes the same time wherever they differ.
[[nodiscard]] bool is_same_secret(std::string_view a, std::string_view b);

// Answers the requests of one connection, until it ends or one of them lacks its proof of access.
void serve_http(Fd connection, const std::function<Answer(Call&)>& answer);

}  // namespace gpu_runner::actions_cache
