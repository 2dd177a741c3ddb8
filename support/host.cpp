#include "support/host.hpp"

#include <unistd.h>

#include <array>

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string boot_id() {
  return std::string(trim(read_file("/proc/sys/kernel/random/boot_id", kib).value_or("")));
}

}  // namespace gpu_runner
