// How the node's proxy and certificates reach a job's steps and containers.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "agent/contract/paths.hpp"
#include "support/process.hpp"

namespace gpu_runner {

struct AgentSpec;

// Between them, these are read by OpenSSL, Go, curl, git, Python's requests and Node.js.
inline constexpr std::array certificate_variables{"SSL_CERT_FILE", "CURL_CA_BUNDLE",
                                                  "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE",
                                                  "NODE_EXTRA_CA_CERTS"};

// For the keeper, before it starts anything: it and its children trust the node's certificates, and
// steps reach their loopback directly.
void join_node_network(AgentSpec& spec);

// Where the job has the certificates that it is given.
[[nodiscard]] fs::path certificates_file(const JobPaths& paths);

// The node's and the forge's, and all that steps would trust without them.
[[nodiscard]] std::string certificate_bundle(const AgentSpec& spec);

// Only the proxy variables, each in lower and upper case.
[[nodiscard]] Environment proxy_variables(const Environment& environment);

// Adds the node's proxy to the variables of a container or a build. One spelling that is there with
// another value, even an empty one, decides for both.
void add_proxy_variables(Environment& variables, const AgentSpec& spec);

// Only Docker's client can give BuildKit a proxy, and it takes that from its settings in `home`.
[[nodiscard]] Result<> tell_docker_the_proxy(const fs::path& home, const AgentSpec& spec);

// Adds to no_proxy and NO_PROXY, if there is a proxy.
void exempt_from_proxy(Environment& environment, const std::vector<std::string>& hosts);

}  // namespace gpu_runner
