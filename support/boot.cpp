#include "support/boot.hpp"

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {

std::string boot_id() {
  return std::string(trim(read_file("/proc/sys/kernel/random/boot_id", kib).value_or("")));
}

}  // namespace gpu_runner
