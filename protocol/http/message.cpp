#include "protocol/http/message.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool is_token(std::string_view text) {
  constexpr std::string_view separators = "\"(),/:;<=>?@[\\]{}";
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return c > ' ' && c < 127 && separators.find(c) == std::string_view::npos;
  });
}

bool is_header_value(std::string_view text) {
  return text.size() <= 32 * kib && std::ranges::all_of(text, [](unsigned char c) {
           return c == '\t' || (c >= ' ' && c != 127);
         });
}

}  // namespace

std::string_view HttpResponse::header(std::string_view name) const {
  return find_header(headers, name);
}

std::string_view find_header(const HttpHeaders& headers, std::string_view name) {
  for (const auto& [key, value] : headers) {
    if (equals_ignoring_case(key, name)) return value;
  }
  return {};
}

HttpResult<void> check_request(const HttpRequest& request) {
  constexpr auto kind = HttpError::Kind::request;
  if (!is_token(request.method)) return http_failure(kind, "the HTTP method is not a word");
  for (const auto& [name, value] : request.headers) {
    if (!is_token(name)) return http_failure(kind, "the name of an HTTP header is not a word");
    if (!is_header_value(value)) {
      return http_failure(kind, "the HTTP header {} is too long or has a control character", name);
    }
  }
  return {};
}

}  // namespace gpu_runner
