#include "protocol/http/url.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <boost/url/encode.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <boost/url/url.hpp>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

namespace urls = boost::urls;

std::uint16_t default_port(const Url& url) {
  return url.secure() ? 443 : 80;
}

std::string bracketed(const std::string& host) {
  return contains(host, ":") ? "[" + host + "]" : host;
}

// Percent escapes in a host could otherwise put any byte into a Host header.
bool is_host(std::string_view host) {
  constexpr auto allowed = urls::unreserved_chars + ':';
  return !host.empty() && std::ranges::all_of(host, allowed);
}

// Boost 1.81 reads 10.0.0.1.example.com as an address and a path. With its first digit escaped, a
// host is a name to it, and the escape is undone when the host is read.
std::string with_host_as_name(std::string_view text) {
  std::string result(text);
  const auto slashes = text.find_first_of("/?#");
  if (slashes == std::string_view::npos || text.substr(slashes, 2) != "//") return result;
  const auto rest = text.substr(slashes + 2);
  const auto user_end = rest.substr(0, rest.find_first_of("/?#")).rfind('@');
  const auto host = slashes + 2 + (user_end == std::string_view::npos ? 0 : user_end + 1);
  if (host < text.size() && text[host] >= '0' && text[host] <= '9') result.insert(host, "%3");
  return result;
}

Result<Url> convert(const urls::url_view_base& parsed) {
  Url url{.scheme = to_lower(std::string(parsed.scheme())),
          .host = to_lower(parsed.host_address()),
          .user = parsed.user(),
          .password = parsed.password()};
  if (url.scheme != "http" && url.scheme != "https") {
    return bad_input("the URL does not start with https:// or http://");
  }
  if (!is_host(url.host)) return bad_input("the URL has no valid host name");
  const auto port = parsed.port().empty() ? default_port(url)
                                          : parse_integer(std::string(parsed.port())).value_or(0);
  if (port < 1 || port > 65535) return bad_input("the URL's port is not between 1 and 65535");
  url.port = static_cast<std::uint16_t>(port);
  if (!parsed.encoded_path().empty()) url.target = std::string(parsed.encoded_path());
  if (parsed.has_query()) url.target += "?" + std::string(parsed.encoded_query());
  return url;
}

}  // namespace

std::string Url::endpoint() const {
  return fmt::format("{}:{}", bracketed(host), port);
}

std::string Url::authority() const {
  return port == default_port(*this) ? bracketed(host) : endpoint();
}

std::string Url::origin() const {
  return scheme + "://" + authority();
}

Result<Url> parse_url(std::string_view text) {
  const std::string guarded = with_host_as_name(text);
  const auto parsed = urls::parse_uri(guarded);
  if (!parsed) return bad_input("the URL is not of the form https://host[:port][/path]");
  return convert(*parsed);
}

Result<Url> resolve_url(const Url& base, std::string_view reference) {
  const std::string base_text = with_host_as_name(base.text());
  const std::string reference_text = with_host_as_name(reference);
  const auto parsed_base = urls::parse_uri(base_text);
  const auto parsed_reference = urls::parse_uri_reference(reference_text);
  urls::url resolved;
  if (!parsed_base || !parsed_reference ||
      !urls::resolve(*parsed_base, *parsed_reference, resolved)) {
    return bad_input("the URL is malformed");
  }
  // Resolving normalises the path, which would break the signature of an absolute URL.
  if (parsed_reference->has_scheme()) return convert(*parsed_reference);
  return convert(resolved);
}

std::string escape_url_component(std::string_view text) {
  return urls::encode(text, urls::unreserved_chars);
}

std::string escape_url_path(std::string_view text) {
  return urls::encode(text, urls::unreserved_chars + '/');
}

bool is_ip_address(const std::string& host) {
  in6_addr address{};
  return ::inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         ::inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

}  // namespace gpu_runner
