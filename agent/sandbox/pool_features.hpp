// What a pool adds to the sandbox of its jobs: sudo, a private network and volumes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "protocol/value/value.hpp"

namespace gpu_runner {

struct VolumeSpec {
  std::string name;
  // Where the job has it. It is a mount of its own there.
  std::string path;
  // The host's folder; empty for one that the runner makes.
  std::string source;
  bool read_only = true;
  // Whether all repositories get the same runner-made folder.
  bool shared = false;
};

// All is off where there is no sandbox.
struct PoolFeatures {
  bool sudo = false;
  // The start of the ids from which each job with sudo gets a range.
  uid_t first_sudo_uid = 0;
  // Then the job's first process is in a network namespace of the job's own.
  bool private_network = false;
  // The ports of the host's loopback that such a job finds on its own.
  std::vector<int> host_ports;
  std::vector<VolumeSpec> volumes;
};

[[nodiscard]] Value encode_features(const PoolFeatures& features);
[[nodiscard]] PoolFeatures decode_features(const Value& encoded);

}  // namespace gpu_runner
