#include "daemon/node/network.hpp"

#include <sys/stat.h>

#include "protocol/http/node_network.hpp"
#include "protocol/http/tls.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

Result<> read_credentials(const std::string& file, Url& proxy) {
  const auto text = read_typed_file(file, 4 * kib);
  if (!text) return fail("{}; create it, or run as a user who may read it", text.error().message);
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0 || (status.st_mode & S_IROTH) != 0) {
    return fail("every user may read {0}; run 'chmod 600 {0}'", file);
  }
  const std::string_view line = trim(*text);
  const auto colon = line.find(':');
  if (colon == 0 || colon == std::string_view::npos || contains(line, "\n")) {
    return fail("{} must hold one line of the form USER:PASSWORD", file);
  }
  proxy.user = line.substr(0, colon);
  proxy.password = line.substr(colon + 1);
  return {};
}

Result<std::string> proxy_address(const NetworkSettings& settings) {
  auto proxy = parse_url(settings.proxy);
  if (!proxy || proxy->target != "/") {
    return bad_input(
        R"(network.proxy must be of the form "http://HOST:PORT"; put the user and password into )"
        "network.proxy_credentials_file");
  }
  if (!settings.proxy_credentials_file.empty()) {
    const auto read = read_credentials(settings.proxy_credentials_file, *proxy);
    if (!read) return bad_input("network.proxy_credentials_file: {}", read.error().message);
  }
  return proxy_with_credentials(*proxy);
}

}  // namespace

Result<NodeNetwork> read_network(const NetworkSettings& settings) {
  NodeNetwork network;
  if (!settings.proxy.empty()) {
    TRY_ASSIGN(const std::string address, proxy_address(settings));
    network.proxy_variables = {{"http_proxy", address}, {"https_proxy", address}};
  } else if (!settings.proxy_credentials_file.empty()) {
    return bad_input("network.proxy_credentials_file needs network.proxy; set both or neither");
  }
  if (!settings.no_proxy.empty())
    network.proxy_variables["no_proxy"] = join(settings.no_proxy, ",");
  if (settings.ca_file.empty()) return network;
  auto certificates = read_ca_file(settings.ca_file);
  if (!certificates) {
    return bad_input("network.ca_file: {}; name a file of certificates in PEM format",
                     certificates.error().message);
  }
  network.ca_pem = std::move(*certificates);
  return network;
}

}  // namespace gpu_runner
