#include "agent/supervisor/engine/host_side.hpp"

#include <sched.h>
#include <unistd.h>

#include "agent/common/system/fork.hpp"
#include "agent/contract/spec_files.hpp"

namespace gpu_runner::engine {

// A mount that reaches a namespace from a more privileged one has its flags locked there.
Result<> HostSide::show(const DetachedMount& mount, const fs::path& relative) const {
  return on_a_thread([&]() -> Result<> {
    if (::unshare(CLONE_FS) != 0 || ::setns(mounts.get(), CLONE_NEWNS) != 0 ||
        ::fchdir(place.get()) != 0) {
      return fail_errno("cannot enter the mounts of the job's engine");
    }
    return mount.attach("." / relative);
  });
}

std::vector<int> HostSide::descriptors() const {
  return {job.get(), store_mapping.get(), mounts.get(), place.get(), proxies_descriptor};
}

}  // namespace gpu_runner::engine
