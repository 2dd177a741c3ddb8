#include "protocol/http/node_network.hpp"

#include <arpa/inet.h>
#include <openssl/x509.h>

#include <algorithm>
#include <utility>

#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

NodeNetwork& the_network() {
  static NodeNetwork network;
  return network;
}

}  // namespace

void set_node_network(NodeNetwork network) {
  the_network() = std::move(network);
}

const NodeNetwork& node_network() {
  return the_network();
}

Environment networked_environment() {
  Environment environment = current_environment();
  for (const auto& [name, value] : node_network().proxy_variables) {
    environment[name] = value;
    environment[to_upper(name)] = value;
  }
  return environment;
}

std::string system_certificates_file() {
  return X509_get_default_cert_file();
}

namespace {

std::string_view variable(const Environment& environment, const std::string& name) {
  const Environment& settings = node_network().proxy_variables;
  if (const auto found = settings.find(name); found != settings.end()) return found->second;
  for (const auto& spelling : {name, to_upper(name)}) {
    const auto found = environment.find(spelling);
    if (found != environment.end() && !trim(found->second).empty()) return trim(found->second);
  }
  return {};
}

// 4 or 16 bytes; none if `text` is no address.
std::vector<unsigned char> address_bytes(const std::string& text) {
  const bool version6 = contains(text, ":");
  std::vector<unsigned char> bytes(version6 ? 16 : 4);
  if (::inet_pton(version6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data()) != 1) return {};
  return bytes;
}

bool in_range(const std::string& host, const std::string& network, std::int64_t bits) {
  const auto address = address_bytes(host);
  const auto start = address_bytes(network);
  if (address.empty() || address.size() != start.size()) return false;
  if (bits < 0 || bits > std::ssize(address) * 8) return false;
  for (std::int64_t bit = 0; bit < bits; ++bit) {
    if (((address[bit / 8] ^ start[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

bool host_matches(const std::string& host, std::string_view pattern) {
  if (pattern.starts_with('[') && pattern.ends_with(']')) {
    pattern = pattern.substr(1, pattern.size() - 2);
  }
  if (is_ip_address(host)) {
    return address_bytes(host) == address_bytes(std::string(pattern));
  }
  if (pattern.starts_with("*.")) pattern.remove_prefix(1);
  if (pattern.starts_with('.')) pattern.remove_prefix(1);
  return !pattern.empty() && (host == pattern || host.ends_with("." + std::string(pattern)));
}

bool entry_matches(const Url& url, const std::string& entry) {
  if (entry == "*") return true;
  if (const auto slash = entry.find('/'); slash != std::string::npos) {
    const auto bits = parse_integer(entry.substr(slash + 1));
    return bits && in_range(url.host, entry.substr(0, slash), *bits);
  }
  const auto colon = entry.rfind(':');
  if (colon == std::string::npos || entry.ends_with(']') || is_ip_address(entry)) {
    return host_matches(url.host, entry);
  }
  return parse_integer(entry.substr(colon + 1)) == url.port &&
         host_matches(url.host, entry.substr(0, colon));
}

bool is_exempt(const Url& url, std::string_view no_proxy) {
  const auto entries = split(replace_all(to_lower(no_proxy), " ", ","), ',');
  return std::ranges::any_of(entries, [&](const auto& entry) { return entry_matches(url, entry); });
}

}  // namespace

Result<std::optional<Url>> proxy_for(const Url& url, const Environment& environment) {
  const std::string name = url.scheme + "_proxy";
  const std::string setting(variable(environment, name));
  if (setting.empty() || is_exempt(url, variable(environment, "no_proxy"))) return std::nullopt;
  auto proxy = parse_url(contains(setting, "://") ? setting : "http://" + setting);
  if (!proxy || proxy->secure()) {
    return bad_input(
        "{} is not of the form http://[user:password@]host:port; write special characters of the "
        "password as %XX",
        name);
  }
  return std::move(*proxy);
}

std::string proxy_authorization(const Url& proxy) {
  if (proxy.user.empty()) return {};
  return "Basic " + to_base64(proxy.user + ":" + proxy.password);
}

std::string proxy_with_credentials(const Url& proxy) {
  if (proxy.user.empty()) return "http://" + proxy.endpoint();
  return fmt::format("http://{}:{}@{}", escape_url_component(proxy.user),
                     escape_url_component(proxy.password), proxy.endpoint());
}

std::string proxy_remedy(const Url& server, std::int64_t status) {
  if (status == 401 || status == 407) {
    return fmt::format(
        "check the user and password in {}_proxy or, if it is set, network.proxy_credentials_file",
        server.scheme);
  }
  return "check the server, and that the proxy allows it or no_proxy names it";
}

}  // namespace gpu_runner
