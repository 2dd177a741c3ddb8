#include "daemon/gpu/gpu_locks.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace gpu_runner {
namespace {

constexpr const char* node_folder = "/run/lock/gpu-runner";

// Any user may have put anything where the locks are. So no link is followed, no open waits for the
// other end of a pipe, nothing is written, and only what was just created has its mode changed.
constexpr int careful = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

bool can_use_node_folder() {
  const fs::path folder = node_folder;
  const fs::path nearest = path_exists(folder) ? folder : folder.parent_path();
  return ::geteuid() == 0 || ::faccessat(AT_FDCWD, nearest.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

Result<Fd> make_lock_folder(const fs::path& path) {
  const bool shared = path == node_folder;
  TRY(make_folders(path.parent_path()));
  const bool created = ::mkdir(path.c_str(), 0700) == 0;
  if (!created && errno != EEXIST) return fail_errno("cannot create {}", path.string());
  Fd folder(::open(path.c_str(), careful | O_DIRECTORY));
  if (!folder && (errno == ENOTDIR || errno == ELOOP)) {
    return fail("{} is not a folder; remove it", path.string());
  }
  if (!folder) return fail_errno("cannot open {}", path.string());
  if (created && shared) ::fchmod(folder.get(), S_ISVTX | 0777);
  return folder;
}

// In a sticky folder, the kernel refuses O_CREAT for another user's file, even to root. With O_EXCL
// it only says that the file exists.
Result<Fd> make_lock_file(const fs::path& path) {
  TRY_ASSIGN(const Fd folder, make_lock_folder(path.parent_path()));
  const fs::path name = path.filename();
  Fd file(::openat(folder.get(), name.c_str(), careful | O_CREAT | O_EXCL, 0444));
  if (file) {
    ::fchmod(file.get(), 0444);
    return file;
  }
  if (errno == EEXIST) file.reset(::openat(folder.get(), name.c_str(), careful));
  if (!file && errno != ELOOP) return fail_errno("cannot open {}", path.string());
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return fail("{} is not a plain file; remove it", path.string());
  }
  return file;
}

// Holders lock exclusively, and those who only ask share the lock for a moment.
bool has_holder(const Fd& file) {
  if (::flock(file.get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  ::flock(file.get(), LOCK_UN);
  return false;
}

}  // namespace

GpuLocks::GpuLocks(const Machine& machine, const fs::path& state_folder)
    : folder_(state_folder / "gpu-locks") {
  if (machine.simulated || machine.gpus.empty()) return;
  if (can_use_node_folder()) {
    folder_ = node_folder;
    return;
  }
  warning_ = fmt::format(
      "this user cannot write to {0}, so a runner with another state folder may lease the same "
      "GPUs; as root, run: install -d -m 1777 {0}",
      node_folder);
}

Result<std::optional<Fd>> GpuLocks::try_lock(const Gpu& gpu) const {
  const fs::path path = folder_ / gpu.id;
  TRY_ASSIGN(Fd file, make_lock_file(path));
  constexpr int attempts = 5;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return std::optional(std::move(file));
    if (errno != EWOULDBLOCK) return fail_errno("cannot lock {}", path.string());
    if (has_holder(file)) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return std::optional<Fd>();
}

bool GpuLocks::is_locked(const Gpu& gpu) const {
  const Fd folder(::open(folder_.c_str(), careful | O_DIRECTORY));
  if (!folder) return false;
  const Fd file(::openat(folder.get(), gpu.id.c_str(), careful));
  return file && has_holder(file);
}

}  // namespace gpu_runner
