#include "agent/services/cache/s3/signature.hpp"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/stat.h>

#include <array>

#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

std::string hmac(std::string_view key, std::string_view text) {
  std::array<unsigned char, 32> digest{};
  ::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()),
         reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(), nullptr);
  return {digest.begin(), digest.end()};
}

// Such as 20260301T120000Z.
std::string compact_time() {
  const std::string time = to_rfc3339(now());
  return replace_all(replace_all(time.substr(0, time.find('.')), "-", ""), ":", "") + "Z";
}

std::string query_text(const Query& query) {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : query) {
    pairs.push_back(fmt::format("{}={}", name, escape_url_component(value)));
  }
  return join(pairs, "&");
}

}  // namespace

void sign(HttpRequest& request, const Url& url, const Query& query, const std::string& region,
          const S3Credentials& credentials) {
  const std::string time = compact_time();
  const std::string body_hash = sha256_hex(request.body);
  HttpHeaders added{{"x-amz-content-sha256", body_hash}, {"x-amz-date", time}};
  if (!credentials.session_token.empty()) {
    added.emplace_back("x-amz-security-token", credentials.session_token);
  }
  std::string names = "host";
  std::string lines = fmt::format("host:{}\n", url.authority());
  for (const auto& [name, value] : added) {
    names += ";" + name;
    lines += fmt::format("{}:{}\n", name, value);
    request.headers.emplace_back(name, value);
  }
  const std::string parameters = query_text(query);
  const std::string canonical =
      join({request.method, url.target, parameters, lines, names, body_hash}, "\n");

  const std::vector<std::string> scope{time.substr(0, 8), region, "s3", "aws4_request"};
  std::string key = "AWS4" + credentials.secret;
  for (const auto& part : scope) {
    key = hmac(key, part);
  }
  const std::string text =
      join({"AWS4-HMAC-SHA256", time, join(scope, "/"), sha256_hex(canonical)}, "\n");
  request.headers.emplace_back(
      "Authorization",
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                  credentials.key_id, join(scope, "/"), names, to_hex(hmac(key, text))));
  request.url = parameters.empty() ? url.text() : url.text() + "?" + parameters;
}

}  // namespace gpu_runner::actions_cache
