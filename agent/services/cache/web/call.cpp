#include "agent/services/cache/web/call.hpp"

#include <openssl/crypto.h>

#include <cctype>

#include "agent/services/cache/files/draft.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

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
