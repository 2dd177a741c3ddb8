#include "agent/sandbox/disk_guard.hpp"

#include <fcntl.h>
#include <fts.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>

#include "agent/sandbox/disk_image.hpp"
#include "agent/sandbox/usage.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t largest_reserve = 1 << 30;
constexpr std::int64_t nearly_nothing = 1 << 20;
// Bytes in a millisecond: about the fastest that a job writes.
constexpr std::int64_t fastest_writing = 4 << 20;

struct Space {
  std::int64_t size = 0;
  std::int64_t free = 0;
  bool has_inodes = true;
};

Space space_of(const fs::path& folder) {
  struct statvfs disk{};
  if (::statvfs(folder.c_str(), &disk) != 0) return {};
  return {static_cast<std::int64_t>(disk.f_blocks * disk.f_frsize),
          static_cast<std::int64_t>(disk.f_bavail * disk.f_frsize),
          disk.f_files == 0 || disk.f_favail > 0};
}

// With no more rights than the job has, and without following a link.
std::int64_t size_of_tree(std::string tree, const User& user) {
  const int before = ::setfsuid(user.uid);
  const std::array<char*, 2> roots{tree.data(), nullptr};
  std::int64_t bytes = 0;
  if (FTS* walk = ::fts_open(roots.data(), FTS_PHYSICAL | FTS_XDEV | FTS_NOCHDIR, nullptr)) {
    while (const FTSENT* entry = ::fts_read(walk)) {
      if (entry->fts_info != FTS_F && entry->fts_info != FTS_D) continue;
      const struct stat& status = *entry->fts_statp;
      const auto names = entry->fts_info == FTS_F ? std::max<nlink_t>(status.st_nlink, 1) : 1;
      bytes += status.st_blocks * 512 / static_cast<std::int64_t>(names);
    }
    ::fts_close(walk);
  }
  ::setfsuid(static_cast<uid_t>(before));
  return bytes;
}

}  // namespace

DiskGuard::DiskGuard(const AgentSpec& spec, User user)
    : job_folder_(spec.job_folder),
      tree_(JobPaths::tree_of(job_folder_)),
      user_(std::move(user)),
      has_image_(has_disk_image(tree_)) {
  const Space space = space_of(job_folder_);
  reserve_ = std::min(largest_reserve, space.size / 10);
  free_then_ = space.free;
  if (has_image_) used_then_ = measure_job();
}

Result<> DiskGuard::look() {
  if (next_look_ == Clock::time_point::max()) return {};
  if (has_image_) {
    const Space own = space_of(tree_);
    if (own.free < nearly_nothing || !own.has_inodes) mark();
  }
  const std::int64_t free = space_of(job_folder_).free;
  const std::chrono::milliseconds safe((free - reserve_) / fastest_writing / 2);
  next_look_ = Clock::now() + std::clamp(safe, 50ms, 5000ms);

  free_then_ = std::max(free_then_, free);
  const std::int64_t lost = free_then_ - free;
  const bool is_critical = free < reserve_ && lost > reserve_ / 4;
  const bool has_halved = free >= reserve_ && free < 16 * reserve_ && lost > free;
  if (!is_critical && !has_halved) return {};
  const std::int64_t used = measure_job();
  const std::int64_t grown = used - std::exchange(used_then_, used);
  free_then_ = free;
  if (!is_critical || grown < lost / 3) return {};
  mark();
  next_look_ = Clock::time_point::max();
  return fail(
      "The job was stopped because it was filling the runner's disk: its files take {} MiB, and {} "
      "MiB are left. Write less, or give the state folder more room.",
      used >> 20, free >> 20);
}

// The log counts too. The job's user cannot enter the job's folder, so the walk starts inside.
std::int64_t DiskGuard::measure_job() const {
  std::error_code error;
  const auto journal = fs::file_size(job_folder_ / "journal", error);
  const std::int64_t log = error ? 0 : static_cast<std::int64_t>(journal);
  if (has_image_) {
    const Space own = space_of(tree_);
    return log + own.size - own.free;
  }
  const auto tree = open_file(tree_, O_PATH | O_DIRECTORY | O_NOFOLLOW);
  return log + (tree ? size_of_tree(fmt::format("/proc/self/fd/{}/.", tree->get()), user_) : 0);
}

void DiskGuard::mark() const {
  std::ignore = write_file(out_of_disk_marker(job_folder_), "");
}

}  // namespace gpu_runner
