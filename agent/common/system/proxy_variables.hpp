// How the node's proxy and certificates reach a job's steps and containers.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "support/process.hpp"

namespace gpu_runner {

// Between them, these are read by OpenSSL, Go, curl, git, Python's requests and Node.js.
inline constexpr std::array certificate_variables{"SSL_CERT_FILE", "CURL_CA_BUNDLE",
                                                  "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE",
                                                  "NODE_EXTRA_CA_CERTS"};

// Only the proxy variables, each in lower and upper case.
[[nodiscard]] Environment proxy_variables(const Environment& environment);

// Adds `proxy`, from proxy_variables(), to the variables of a container or a build. One spelling
// that is there with another value, even an empty one, decides for both.
void add_proxy_variables(Environment& variables, Environment proxy);

// Adds to no_proxy and NO_PROXY, if there is a proxy.
void exempt_from_proxy(Environment& environment, const std::vector<std::string>& hosts);

}  // namespace gpu_runner
