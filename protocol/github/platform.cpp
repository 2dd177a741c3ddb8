#include "protocol/github/platform.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace gpu_runner {
namespace {

utsname system_names() {
  utsname names{};
  ::uname(&names);
  return names;
}

}  // namespace

std::string os_description() {
  return fmt::format("Linux {}", std::string_view(system_names().release));
}

std::string session_owner() {
  return fmt::format("{} (PID: {})", std::string_view(system_names().nodename), ::getpid());
}

}  // namespace gpu_runner
