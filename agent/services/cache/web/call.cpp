#include "agent/services/cache/web/call.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/socket.h>

#include <algorithm>
#include <cctype>

#include "agent/services/cache/files/upload.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

// Clients do not retry it, unlike 500.
constexpr int insufficient_storage = 507;

struct Span {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
};

// Nothing for a range that is missing or malformed, which HTTP says to ignore.
std::optional<Span> wanted_span(const Call& call, std::uint64_t size) {
  constexpr std::string_view unit = "bytes=";
  std::string_view text = call.header("x-ms-range");
  if (text.empty()) text = call.header("Range");
  if (!text.starts_with(unit)) return std::nullopt;
  const auto ends = split(text.substr(unit.size()), '-');
  if (ends.size() != 2) return std::nullopt;
  const std::optional<std::uint64_t> first = parse_integer(ends[0]);
  const std::optional<std::uint64_t> last = parse_integer(ends[1]);
  if (ends[0].empty() && last) return Span{size - std::min(size, *last), std::min(size, *last)};
  if (!first || (!ends[1].empty() && (!last || *last < *first))) return std::nullopt;
  const std::uint64_t end = last ? std::min(*last + 1, size) : size;
  return Span{*first, end - std::min(end, *first)};
}

Result<> send_content(HttpStream& stream, const Call& call, const Content& content) {
  HttpHead head{.status = 200, .headers = content.headers};
  head.headers.emplace_back("Accept-Ranges", "bytes");
  // What one URL names never changes.
  head.headers.emplace_back("ETag", fmt::format("\"{}\"", content.size));
  const auto wanted = wanted_span(call, content.size);
  if (wanted && wanted->count == 0) {
    const auto whole = fmt::format("bytes */{}", content.size);
    return stream.write({.status = 416, .headers = {{"Content-Range", whole}}}, "");
  }
  const Span span = wanted.value_or(Span{0, content.size});
  if (wanted) {
    head.status = 206;
    head.headers.emplace_back(
        "Content-Range",
        fmt::format("bytes {}-{}/{}", span.offset, span.offset + span.count - 1, content.size));
  }
  TRY(stream.write_head(head, span.count));
  if (call.method() == "HEAD") return {};
  return content.send(stream.fd(), span.offset, span.count);
}

Result<> send_reply(HttpStream& stream, const Call& call, const Reply& reply) {
  if (reply.content) return send_content(stream, call, *reply.content);
  const HttpHead head{.status = reply.status, .headers = reply.headers};
  if (call.method() == "HEAD") return stream.write_head(head, reply.body.size());
  return stream.write(head, reply.body);
}

// A client that is still sending would meet a closed socket before it has read why.
void pass_over_body(Call& call) {
  const Pieces pieces = call.pieces();
  while (!pieces().value_or("").empty()) {
  }
}

Reply reply_for(const Error& error) {
  if (error.kind == ErrorKind::bad_input) return refusal(400, error.message);
  return refusal(insufficient_storage, error.message);
}

void limit_silence(int socket, time_t seconds) {
  const timeval limit{.tv_sec = seconds};
  ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

std::string unescape(std::string_view text) {
  const auto is_hex = [&](std::size_t at) {
    return at < text.size() && std::isxdigit(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '%' && is_hex(at + 1) && is_hex(at + 2)) {
      plain += static_cast<char>(*parse_integer(text.substr(at + 1, 2), 16));
      at += 2;
    } else {
      plain += text[at] == '+' ? ' ' : text[at];
    }
  }
  return plain;
}

std::string snake_case(std::string_view name) {
  std::string snake;
  for (const char letter : name) {
    if (!snake.empty() && letter >= 'A' && letter <= 'Z') snake += '_';
    snake += letter;
  }
  return to_lower(snake);
}

std::string_view twirp_code(int status) {
  static const std::map<int, std::string_view> codes{
      {400, "invalid_argument"}, {401, "unauthenticated"}, {403, "permission_denied"},
      {404, "not_found"},        {409, "already_exists"},  {502, "unavailable"}};
  const auto found = codes.find(status);
  return found == codes.end() ? "internal" : found->second;
}

}  // namespace

void serve_http(Fd connection, const std::function<Answer(Call&)>& answer) {
  const int on = 1;
  ::setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // Other jobs can connect too, and should not keep a thread by saying nothing.
  limit_silence(connection.get(), 60);
  HttpStream stream(std::move(connection));
  while (auto head = stream.read_request().value_or(std::nullopt)) {
    Call call(stream, std::move(*head));
    const Answer answered = answer(call);
    const Reply reply = answered ? *answered : reply_for(answered.error());
    const bool is_stranger = reply.status == 401;
    if (!is_stranger) pass_over_body(call);
    if (!send_reply(stream, call, reply) || is_stranger) return;
    limit_silence(stream.fd(), 0);
  }
}

Call::Call(HttpStream& stream, HttpHead head) : stream_(stream), head_(std::move(head)) {
  const std::size_t mark = head_.target.find('?');
  path_ = head_.target.substr(0, mark);
  if (mark == std::string::npos) return;
  for (const auto& pair : split(std::string_view(head_.target).substr(mark + 1), '&')) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos) continue;
    query_.emplace(pair.substr(0, equals), unescape(std::string_view(pair).substr(equals + 1)));
  }
}

bool Call::enter(std::string_view prefix) {
  if (!path_.starts_with(prefix)) return false;
  path_.erase(0, prefix.size());
  return true;
}

std::string Call::query(const std::string& name) const {
  const auto found = query_.find(name);
  return found == query_.end() ? "" : found->second;
}

Result<ContentRange> Call::content_range() const {
  constexpr std::string_view unit = "bytes ";
  const std::string_view text = header("Content-Range");
  const std::size_t dash = text.find('-');
  const std::size_t slash = text.find('/');
  if (text.starts_with(unit) && dash < slash && slash != std::string_view::npos) {
    const auto first = parse_integer(text.substr(unit.size(), dash - unit.size()));
    // An empty file is sent as "0--1/0".
    const auto last = parse_integer(text.substr(dash + 1, slash - dash - 1));
    const auto total = parse_integer(text.substr(slash + 1));
    if (first && last && *last >= *first - 1 && total.value_or(0) >= 0) {
      return ContentRange{static_cast<std::uint64_t>(*first),
                          static_cast<std::uint64_t>(*last - *first) + 1, total};
    }
  }
  return bad_input("Content-Range must be 'bytes FIRST-LAST/TOTAL'");
}

Pieces Call::pieces() {
  return [this] { return stream_.read_piece(); };
}

Result<std::string> Call::text() {
  auto body = stream_.read_body(8 * mib);
  if (!body) return bad_input("{}", body.error().message);
  return body;
}

Result<Value> Call::json() {
  TRY_ASSIGN(const std::string body, text());
  const auto value = parse_json(body);
  if (!value || !value->is_object()) return bad_input("the body is not a JSON object");
  Object fields;
  for (const auto& [name, field] : value->object()) {
    fields.set(snake_case(name), field);
  }
  return fields;
}

Content file_content(Fd file, HttpHeaders headers) {
  const auto shared = std::make_shared<Fd>(std::move(file));
  return {size_of(*shared), std::move(headers),
          [shared](int socket, std::uint64_t offset, std::uint64_t count) {
            return send_part(socket, *shared, offset, count);
          }};
}

Reply json_reply(const Value& body, int status) {
  return {status, {{"Content-Type", "application/json"}}, to_json(body)};
}

// Twirp clients show `msg`, and the others `message`.
Reply refusal(int status, std::string_view message) {
  return json_reply(Object{{"code", twirp_code(status)}, {"msg", message}, {"message", message}},
                    status);
}

Reply no_such_call() {
  return refusal(404, "the runner's cache and artifact service has no such call");
}

bool is_same_secret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && ::CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace gpu_runner::actions_cache
