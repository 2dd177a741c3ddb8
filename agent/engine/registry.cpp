#include "agent/engine/registry.hpp"

#include <algorithm>

#include "protocol/http/blocking.hpp"
#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

constexpr std::chrono::seconds patience{5};
constexpr const char* manifest_types =
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json";

// From `Bearer realm="...",service="..."`.
std::string challenge_part(std::string_view challenge, const std::string& name) {
  const auto start = challenge.find(name + "=\"");
  if (start == std::string::npos) return {};
  challenge.remove_prefix(start + name.size() + 2);
  return std::string(challenge.substr(0, challenge.find('"')));
}

Result<std::string> authorization(BlockingClient& client, const Reference& name, const Value& login,
                                  std::string_view challenge) {
  std::string basic =
      "Basic " + to_base64(login["username"].string() + ":" + login["password"].string());
  const std::string realm = challenge_part(challenge, "realm");
  if (!to_lower(challenge).starts_with("bearer")) return basic;
  if (!realm.starts_with("https://") && !is_on_loopback(name)) return fail("it is not encrypted");
  HttpRequest request{
      .url = fmt::format("{}{}service={}&scope=repository:{}:pull", realm,
                         contains(realm, "?") ? '&' : '?',
                         escape_url_component(challenge_part(challenge, "service")), name.path),
      .timeout = patience};
  if (!login["password"].string().empty()) request.headers.emplace_back("Authorization", basic);
  TRY_ASSIGN(const HttpResponse response, client.send(std::move(request)));
  TRY_ASSIGN(const Value granted, parse_json(response.body));
  return "Bearer " + granted[granted["token"].is_string() ? "token" : "access_token"].string();
}

Result<std::string> present_digest(const Reference& name, const Value& login,
                                   std::string_view ca_pem) {
  BlockingClient client(ca_pem);
  HttpRequest request{
      .method = "HEAD",
      .url = fmt::format("{}://{}/v2/{}/manifests/{}", is_on_loopback(name) ? "http" : "https",
                         name.server(), name.path, name.suffix().substr(1)),
      .headers = {{"Accept", manifest_types}},
      .timeout = patience};
  TRY_ASSIGN(HttpResponse response, client.send(request));
  if (response.status == 401) {
    TRY_ASSIGN(const std::string proof,
               authorization(client, name, login, response.header("WWW-Authenticate")));
    request.headers.emplace_back("Authorization", proof);
    TRY_ASSIGN(response, client.send(request));
  }
  return std::string(response.ok() ? response.header("Docker-Content-Digest") : "");
}

}  // namespace

std::string encode_login(const Value& fields) {
  return replace_all(replace_all(to_base64(to_json(fields)), "+", "-"), "/", "_");
}

Result<Value> parse_login(const std::string& login) {
  return parse_json(from_base64(replace_all(replace_all(login, "-", "+"), "_", "/")).value_or(""));
}

bool has_credentials(const std::string& login) {
  const auto fields = parse_login(login);
  if (!fields) return !login.empty();
  return std::ranges::any_of(fields->object(), [](const Object::Entry& field) {
    const bool is_empty = field.second.is_string() && field.second.string().empty();
    return !is_empty && !equals_ignoring_case(field.first, "serveraddress");
  });
}

bool is_on_loopback(const Reference& name) {
  const std::string host = name.domain.substr(0, name.domain.find(':'));
  return host == "localhost" || (host.starts_with("127.") && is_ip_address(host));
}

bool is_current(const Image& image, const Reference& name, const std::string& login,
                std::string_view ca_pem) {
  const auto digest = present_digest(name, parse_login(login).value_or(Value()), ca_pem);
  return digest && std::ranges::count(image.digests, *digest) > 0;
}

Result<bool> has_moved(const Image& image, const Reference& name, std::string_view ca_pem) {
  TRY_ASSIGN(const std::string digest, present_digest(name, Value(), ca_pem));
  return !digest.empty() && std::ranges::count(image.digests, digest) == 0;
}

}  // namespace gpu_runner::engine
