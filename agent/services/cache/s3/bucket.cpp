#include "agent/services/cache/s3/bucket.hpp"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <thread>

#include "agent/services/cache/files/upload.hpp"
#include "agent/services/cache/web/xml.hpp"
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

// Sets the URL and adds the headers, for the request's method and body. `url` has no query.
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

using namespace std::chrono_literals;

constexpr std::uint64_t least_part_size = 8 * mib;
constexpr std::uint64_t most_parts = 10'000;
constexpr std::size_t most_items = 100'000;
constexpr int attempts_for_a_part = 3;
// A job waits for these calls, and does better to go on without the bucket.
constexpr auto lookup_timeout = 10s;

std::string_view remedy_for(int status) {
  if (status == 401 || status == 403) return "; check cache.s3_credentials_file and the clock";
  return status < 500 ? "; check cache.s3_url and cache.s3_region" : "";
}

}  // namespace

Result<Bucket> Bucket::open(const CacheSettings& settings, const Result<S3Credentials>& credentials,
                            std::string folder) {
  Bucket bucket;
  TRY_ASSIGN(bucket.url_, parse_url(settings.s3_url));
  TRY_ASSIGN(bucket.credentials_, credentials);
  bucket.url_.target.erase(bucket.url_.target.find_last_not_of('/') + 1);
  bucket.region_ = settings.s3_region;
  bucket.folder_ = std::move(folder);
  return bucket;
}

Bucket Bucket::other_folder(std::string folder, Timestamp since) const {
  Bucket other = *this;
  other.folder_ = std::move(folder);
  const std::string time = to_rfc3339(since);
  other.since_ = time.substr(0, time.find('.'));
  return other;
}

Result<std::vector<Bucket::Item>> Bucket::Session::list(const std::string& start) {
  const std::string prefix = bucket_.folder_ + start;
  Query query{{"list-type", "2"}, {"prefix", prefix}};
  std::vector<Item> items;
  for (std::size_t pages = 0; pages < most_items / 1000; ++pages) {
    TRY_ASSIGN(const HttpResponse page, call("", query, {.timeout = lookup_timeout}));
    for (const auto& object : xml_texts(page.body, "Contents")) {
      const std::string key = xml_text(object, "Key");
      const std::string name = key.substr(key.rfind('/') + 1);
      if (key != bucket_.folder_ + name || name != escape_url_component(name)) continue;
      const auto size = parse_integer(xml_text(object, "Size")).value_or(0);
      const std::string modified = xml_text(object, "LastModified");
      if (modified < bucket_.since_) continue;
      items.push_back({name, static_cast<std::uint64_t>(size), modified});
    }
    if (xml_text(page.body, "IsTruncated") != "true") break;
    query["continuation-token"] = xml_text(page.body, "NextContinuationToken");
  }
  return items;
}

Result<> Bucket::Session::read_at(const std::string& name, std::uint64_t offset,
                                  std::string& buffer) {
  const auto range = fmt::format("bytes={}-{}", offset, offset + buffer.size() - 1);
  TRY_ASSIGN(HttpResponse response,
             call(name, {}, {.headers = {{"Range", range}}, .timeout = lookup_timeout}));
  if (response.body.size() != buffer.size()) return fail("the bucket sent another range");
  buffer = std::move(response.body);
  return {};
}

Result<> Bucket::Session::download(const std::string& name, const BodySink& sink) {
  TRY(call(name, {}, {.sink = sink}));
  return {};
}

Result<> Bucket::Session::upload(const std::string& name, const Fd& file) {
  if (size_of(file) <= least_part_size) {
    TRY(put(name, {}, file, 0, size_of(file)));
    return {};
  }
  TRY_ASSIGN(const HttpResponse begun, call(name, {{"uploads", ""}}, {.method = "POST"}));
  const std::string upload = xml_text(begun.body, "UploadId");
  auto sent = upload_parts(name, upload, file);
  if (!sent) std::ignore = call(name, {{"uploadId", upload}}, {.method = "DELETE"});
  return sent;
}

Result<> Bucket::Session::remove(const std::string& name) {
  TRY(call(name, {}, {.method = "DELETE", .timeout = lookup_timeout}));
  return {};
}

Result<> Bucket::Session::upload_parts(const std::string& name, const std::string& upload,
                                       const Fd& file) {
  const std::uint64_t size = size_of(file);
  const std::uint64_t part_size = std::max(least_part_size, size / most_parts + 1);
  std::string parts;
  for (std::uint64_t offset = 0; offset < size; offset += part_size) {
    const std::string number = std::to_string(offset / part_size + 1);
    TRY_ASSIGN(const HttpResponse stored, put(name, {{"partNumber", number}, {"uploadId", upload}},
                                              file, offset, std::min(part_size, size - offset)));
    parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number,
                         stored.header("ETag"));
  }
  const auto list = fmt::format("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts);
  TRY_ASSIGN(const HttpResponse joined,
             call(name, {{"uploadId", upload}}, {.method = "POST", .body = list, .timeout = 3min}));
  // This one call can fail with status 200.
  if (!contains(joined.body, "<Error>")) return {};
  return fail("the bucket did not join the parts: {}", xml_text(joined.body, "Code"));
}

Result<HttpResponse> Bucket::Session::put(const std::string& name, const Query& query,
                                          const Fd& file, std::uint64_t offset, std::size_t size) {
  for (int attempt = 1;; ++attempt) {
    HttpRequest request{.method = "PUT", .body = std::string(size, '\0'), .timeout = 1min};
    TRY(actions_cache::read_at(file, offset, request.body));
    auto response = call(name, query, std::move(request));
    if (response || response.error().kind == ErrorKind::bad_input ||
        attempt == attempts_for_a_part) {
      return response;
    }
    std::this_thread::sleep_for(attempt * 500ms);
  }
}

Result<HttpResponse> Bucket::Session::call(const std::string& name, const Query& query,
                                           HttpRequest request) {
  Url url = bucket_.url_;
  if (!name.empty()) url.target += fmt::format("/{}{}", bucket_.folder_, name);
  if (url.target.empty()) url.target = "/";
  sign(request, url, query, bucket_.region_, bucket_.credentials_);
  TRY_ASSIGN(HttpResponse response, client_.send(std::move(request)));
  if (response.ok()) return response;
  // The rest of the body may repeat the key's id and the signature.
  const std::string code = xml_text(response.body, "Code").substr(0, 80);
  return Failure(Error{fmt::format("the bucket at {} answered {} {}{}", url.authority(),
                                   response.status, code, remedy_for(response.status)),
                       response.status < 500 ? ErrorKind::bad_input : ErrorKind::failed});
}

}  // namespace gpu_runner::actions_cache
