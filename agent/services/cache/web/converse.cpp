#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

#include "agent/services/cache/web/call.hpp"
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

}  // namespace gpu_runner::actions_cache
