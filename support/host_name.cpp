#include "support/host_name.hpp"

#include <unistd.h>

#include <array>

namespace gpu_runner {

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace gpu_runner
