#include "agent/common/system/ulimits.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Resource = decltype(RLIMIT_CORE);

Result<Resource> resource_named(std::string_view name) {
  constexpr std::pair<std::string_view, Resource> resources[] = {
      {"as", RLIMIT_AS},         {"core", RLIMIT_CORE},       {"cpu", RLIMIT_CPU},
      {"data", RLIMIT_DATA},     {"fsize", RLIMIT_FSIZE},     {"locks", RLIMIT_LOCKS},
      {"nice", RLIMIT_NICE},     {"memlock", RLIMIT_MEMLOCK}, {"msgqueue", RLIMIT_MSGQUEUE},
      {"nofile", RLIMIT_NOFILE}, {"nproc", RLIMIT_NPROC},     {"rss", RLIMIT_RSS},
      {"rtprio", RLIMIT_RTPRIO}, {"rttime", RLIMIT_RTTIME},   {"sigpending", RLIMIT_SIGPENDING},
      {"stack", RLIMIT_STACK}};
  for (const auto& [known, resource] : resources) {
    if (known == name) return resource;
  }
  return fail("there is no ulimit named {}", name);
}

// Root of a user namespace has the capability in name only.
bool may_raise_limits() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return ::syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & CAP_TO_MASK(CAP_SYS_RESOURCE)) != 0 &&
         contains(read_file("/proc/self/uid_map").value_or("4294967295"), "4294967295");
}

rlim_t ceiling_of(Resource resource) {
  rlimit own{};
  if (!may_raise_limits() && ::getrlimit(resource, &own) == 0) return own.rlim_max;
  if (resource != RLIMIT_NOFILE) return RLIM_INFINITY;
  const std::string most = read_file("/proc/sys/fs/nr_open").value_or("");
  return static_cast<rlim_t>(parse_integer(trim(most)).value_or(1 << 20));
}

}  // namespace

// As an unsigned number, -1 is the kernel's "unlimited".
Ulimit attainable(Ulimit wanted) {
  if (const auto resource = resource_named(wanted.name)) {
    const rlim_t value = std::min(static_cast<rlim_t>(wanted.value), ceiling_of(*resource));
    wanted.value = static_cast<std::int64_t>(value);
  }
  return wanted;
}

Result<> set_ulimit(const Ulimit& limit) {
  TRY_ASSIGN(const Resource resource, resource_named(limit.name));
  const auto value = static_cast<rlim_t>(limit.value);
  const rlimit both{value, value};
  if (::setrlimit(resource, &both) == 0) return {};
  return fail_errno("cannot set the ulimit {} to {}", limit.name, limit.value);
}

}  // namespace gpu_runner
