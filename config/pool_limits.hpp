// What a pool grants its jobs beside GPUs, CPUs and memory.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gpu_runner {

struct PoolLimits {
  // 0 derives it from the kernel's limit for the whole node.
  int processes = 0;
  // 0 for no limit.
  std::uint64_t disk = 0;
  // 0 for the job's memory.
  std::uint64_t shm = 0;
  // -1 for unlimited.
  std::map<std::string, std::int64_t> ulimits;
  // Nodes, or folders of nodes.
  std::vector<std::string> devices;
  // Templates over the lease; see config/lease_template.hpp.
  std::map<std::string, std::string> env;
  std::string path;
  std::map<std::string, std::string> files;
};

}  // namespace gpu_runner
