#include "support/error.hpp"

#include <system_error>

namespace gpu_runner {

std::string errno_text(int number) {
  return std::generic_category().message(number);
}

}  // namespace gpu_runner
