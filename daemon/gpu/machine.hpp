// The GPUs and CPUs of a node, real or described.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpu_runner {

enum class Vendor { nvidia, amd };

struct Gpu {
  // Unique on the node, the same after a reboot, and usable as a file name.
  std::string id;
  Vendor vendor = Vendor::nvidia;
  // Short and in lower case, as in labels: "mi300x", "h100".
  std::string model;
  // As the driver reports it.
  std::string name;
  // Such as "0000:4e:00.0". Partitions of one GPU share it.
  std::string pci;
  // Its number among the partitions of that GPU, or -1 for a whole GPU.
  int partition = -1;
  // The system's number, or -1.
  int numa = -1;
  // 0 if unknown.
  std::uint64_t memory_bytes = 0;
  // As the vendor's visibility variable takes it; empty if unknown or not unique.
  std::string uuid;
  // The position among the GPUs of its vendor, in the order of that vendor's runtime.
  int index = 0;
  // What a process must open to use it, shared nodes included. Empty when simulated.
  std::vector<std::string> devices;
};

struct Machine {
  bool simulated = false;
  std::vector<Gpu> gpus;
  // Those that the settings leave to someone else.
  std::vector<Gpu> other_gpus;
  int cpus = 1;
  // What discovery could not do, for the operator.
  std::vector<std::string> warnings;
};

}  // namespace gpu_runner
