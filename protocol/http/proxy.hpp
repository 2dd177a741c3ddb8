// Which proxy, if any, the usual variables choose for a URL.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/http/url.hpp"
#include "support/process.hpp"

namespace gpu_runner {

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
