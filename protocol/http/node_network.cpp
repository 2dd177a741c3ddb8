#include "protocol/http/node_network.hpp"

#include <openssl/x509.h>

#include <utility>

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

}  // namespace gpu_runner
