#include "support/folder_access.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <tuple>

namespace gpu_runner {

FolderReader::FolderReader(int parent, const char* path, int flags) {
  Fd folder(::openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | flags));
  if (folder) stream_.reset(::fdopendir(folder.get()));
  if (stream_) {
    std::ignore = folder.release();
  } else {
    error_ = errno;
  }
}

const char* FolderReader::next() {
  while (error_ == 0) {
    errno = 0;
    const dirent* entry = ::readdir(stream_.get());
    if (entry == nullptr) {
      error_ = errno;
      break;
    }
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") return entry->d_name;
  }
  return nullptr;
}

Fd open_resolving(int folder, const char* path, int flags, std::uint64_t resolve) {
  const open_how how{.flags = static_cast<std::uint64_t>(flags | O_CLOEXEC), .resolve = resolve};
  return Fd(static_cast<int>(::syscall(SYS_openat2, folder, path, &how, sizeof how)));
}

}  // namespace gpu_runner
