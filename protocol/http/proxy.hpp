// Which proxy, if any, the usual variables choose for a URL.
#pragma once

#include <optional>
#include <string>

#include "protocol/http/url.hpp"
#include "support/process.hpp"

namespace gpu_runner {

// Reads https_proxy or http_proxy, and no_proxy; lower case wins over upper case. An entry of
// no_proxy is "*", a domain with its subdomains or an address, either with an optional port, or a
// CIDR range. The proxy itself is spoken to in plain HTTP.
[[nodiscard]] Result<std::optional<Url>> proxy_for(
    const Url& url, const Environment& environment = current_environment());

// The value of Proxy-Authorization; empty for a proxy without a user.
[[nodiscard]] std::string proxy_authorization(const Url& proxy);

}  // namespace gpu_runner
