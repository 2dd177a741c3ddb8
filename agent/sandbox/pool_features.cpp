#include "agent/sandbox/pool_features.hpp"

namespace gpu_runner {

Value encode_features(const PoolFeatures& features) {
  Array volumes;
  for (const auto& volume : features.volumes) {
    volumes.emplace_back(Object{{"name", volume.name},
                                {"path", volume.path},
                                {"source", volume.source},
                                {"read_only", volume.read_only},
                                {"shared", volume.shared}});
  }
  return Object{{"sudo", features.sudo},
                {"first_sudo_uid", features.first_sudo_uid},
                {"private_network", features.private_network},
                {"host_ports", Array(features.host_ports.begin(), features.host_ports.end())},
                {"volumes", volumes}};
}

PoolFeatures decode_features(const Value& encoded) {
  PoolFeatures features{.sudo = encoded["sudo"].boolean(),
                        .first_sudo_uid = static_cast<uid_t>(encoded["first_sudo_uid"].integer()),
                        .private_network = encoded["private_network"].boolean()};
  for (const auto& port : encoded["host_ports"].array()) {
    features.host_ports.push_back(static_cast<int>(port.integer()));
  }
  for (const auto& volume : encoded["volumes"].array()) {
    features.volumes.push_back({.name = volume["name"].string(),
                                .path = volume["path"].string(),
                                .source = volume["source"].string(),
                                .read_only = volume["read_only"].boolean(),
                                .shared = volume["shared"].boolean()});
  }
  return features;
}

}  // namespace gpu_runner
