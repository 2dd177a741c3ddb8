#include "agent/sandbox/cgroup.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool is_cgroup(const fs::path& folder) {
  struct statfs status{};
  return ::statfs(folder.c_str(), &status) == 0 && status.f_type == CGROUP2_SUPER_MAGIC;
}

Result<fs::path> own_cgroup() {
  constexpr std::string_view prefix = "0::/";
  TRY_ASSIGN(const std::string memberships, read_file("/proc/self/cgroup"));
  for (const auto& line : split(memberships, '\n')) {
    if (!line.starts_with(prefix)) continue;
    for (const fs::path root : {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}) {
      if (is_cgroup(root)) return root / line.substr(prefix.size());
    }
  }
  return fail("the cgroup version 2 hierarchy is not mounted");
}

bool remove_folder(const fs::path& folder) {
  return ::rmdir(folder.c_str()) == 0 || errno == ENOENT;
}

}  // namespace

Result<JobCgroup> JobCgroup::create(std::string_view name) {
  TRY_ASSIGN(const fs::path parent, own_cgroup());
  JobCgroup cgroup(parent / name);
  for (const auto& folder : {cgroup.folder_, cgroup.for_agent(), cgroup.for_job()}) {
    if (::mkdir(folder.c_str(), 0755) == 0) continue;
    auto failure = fail_errno("cannot create the cgroup {}", folder.string());
    std::ignore = cgroup.remove();
    return failure;
  }
  return cgroup;
}

bool JobCgroup::kill_all(std::chrono::seconds limit) const {
  if (!is_cgroup(folder_)) return true;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (contains(read_file(folder_ / "cgroup.events").value_or(""), "populated 1")) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    // Kernels before 5.14 lack this file; there the end of the pid namespace does the same.
    std::ignore = write_file(folder_ / "cgroup.kill", "1");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

Result<> JobCgroup::remove() const {
  if (!is_cgroup(folder_)) return {};
  if (remove_folder(for_job()) && remove_folder(for_agent()) && remove_folder(folder_)) return {};
  return fail_errno("cannot remove the cgroup {}", folder_.string());
}

}  // namespace gpu_runner
