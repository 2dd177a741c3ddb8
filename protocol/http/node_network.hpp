// The node's own proxy and certificates, and the choice of a proxy for a URL. Like the variables
// and the system's certificates, they hold for the whole process, so that no connection can miss
// them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/http/url.hpp"
#include "support/process.hpp"

namespace gpu_runner {

struct NodeNetwork {
  // By their names in lower case: https_proxy, http_proxy and no_proxy. Each that is here wins over
  // the environment's.
  Environment proxy_variables;
  std::string ca_pem;
};

// Call it before any thread starts. It leaves the environment alone, so a process that starts
// itself anew keeps nothing of its old settings.
void set_node_network(NodeNetwork network);
[[nodiscard]] const NodeNetwork& node_network();

// This process's environment, with the node's proxy variables in lower and upper case.
[[nodiscard]] Environment networked_environment();

// The file that OpenSSL reads unless SSL_CERT_FILE names another.
[[nodiscard]] std::string system_certificates_file();

// Reads https_proxy or http_proxy, and no_proxy: the node's, else in lower case, else in upper
// case. An entry of no_proxy is "*", a domain with its subdomains or an address, either with an
// optional port, or a CIDR range. The proxy itself is spoken to in plain HTTP.
[[nodiscard]] Result<std::optional<Url>> proxy_for(
    const Url& url, const Environment& environment = current_environment());

// The value of Proxy-Authorization; empty for a proxy without a user.
[[nodiscard]] std::string proxy_authorization(const Url& proxy);

// As a variable or git would take it. It is a secret.
[[nodiscard]] std::string proxy_with_credentials(const Url& proxy);

// What to check after a proxy has answered a request for `server` with this status.
[[nodiscard]] std::string proxy_remedy(const Url& server, std::int64_t status);

}  // namespace gpu_runner
