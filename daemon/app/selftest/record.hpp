// Whether `selftest` has passed on this node, and with which driver.
#pragma once

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner::selftest {

// Such as "nvidia 580.178.04".
[[nodiscard]] std::string describe_drivers(const Machine& machine);

struct Record {
  bool passed = false;
  std::string drivers;
  // In RFC 3339.
  std::string time;
};

[[nodiscard]] Result<> store_record(const fs::path& state_folder, const Record& record);
[[nodiscard]] Result<Record> load_record(const fs::path& state_folder);

}  // namespace gpu_runner::selftest
