// The node's own proxy and certificates. Like the variables and the system's certificates that they
// stand beside, they hold for the whole process, so that no connection can miss them.
#pragma once

#include <string>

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

}  // namespace gpu_runner
