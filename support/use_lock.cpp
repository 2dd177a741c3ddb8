#include "support/use_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpu_runner {

fs::path use_file(const fs::path& folder) {
  return folder.string() + ".use";
}

Result<Fd> use_folder(const fs::path& folder) {
  TRY(make_folders(folder.parent_path(), 0700));
  for (;;) {
    TRY_ASSIGN(Fd lock, open_file(use_file(folder), O_RDWR | O_CREAT));
    struct stat status{};
    if (TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_SH)) != 0 ||
        ::fstat(lock.get(), &status) != 0) {
      return fail_errno("cannot lock {}", use_file(folder).string());
    }
    // An eviction removes the file, and a lock on that one would guard nothing.
    if (status.st_nlink == 0) continue;
    ::futimens(lock.get(), nullptr);
    return lock;
  }
}

}  // namespace gpu_runner
