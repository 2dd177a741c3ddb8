// Reads and opens through a folder's descriptor, for trees whose paths cannot be trusted.
#pragma once

#include <dirent.h>

#include <cstdint>
#include <memory>

#include "support/fd.hpp"

namespace gpu_runner {

// A folder's names without "." and "..", in no order.
class FolderReader {
 public:
  // As for openat(); `flags` may add O_NOFOLLOW.
  FolderReader(int parent, const char* path, int flags = 0);

  // Null at the end, and after a failure. The name is valid until the next call.
  [[nodiscard]] const char* next();
  // The errno with which opening or reading failed, or 0.
  [[nodiscard]] int error() const { return error_; }
  // -1 if it could not be opened.
  [[nodiscard]] int fd() const { return stream_ ? ::dirfd(stream_.get()) : -1; }

 private:
  std::unique_ptr<DIR, int (*)(DIR*)> stream_{nullptr, ::closedir};
  int error_ = 0;
};

// openat2() with O_CLOEXEC and the RESOLVE_ flags in `resolve`. Empty on failure, with errno set.
[[nodiscard]] Fd open_resolving(int folder, const char* path, int flags, std::uint64_t resolve);

}  // namespace gpu_runner
