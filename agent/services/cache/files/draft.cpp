#include "agent/services/cache/files/draft.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

namespace gpu_runner::actions_cache {
namespace {

Failure cannot_store() {
  if (errno != ENOSPC && errno != EDQUOT) return fail_errno("the runner cannot store the file");
  return fail("the runner's disk is full; its operator can make room with 'gpu-runner gc'");
}

}  // namespace

fs::path path_of(const Fd& file) {
  return fmt::format("/proc/self/fd/{}", file.get());
}

Result<Fd> make_draft(const fs::path& folder) {
  Fd file(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0644));
  if (file) return file;
  if (errno != EOPNOTSUPP) return cannot_store();
  return fail("the runner's state folder needs a file system with O_TMPFILE, such as ext4 or XFS");
}

Result<bool> publish(const Fd& draft, const fs::path& name) {
  if (::linkat(AT_FDCWD, path_of(draft).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return true;
  }
  if (errno == EEXIST) return false;
  return cannot_store();
}

Result<> write_at(const Fd& file, std::uint64_t offset, std::string_view data) {
  while (!data.empty()) {
    const ssize_t count =
        ::pwrite(file.get(), data.data(), data.size(), static_cast<off_t>(offset));
    if (count < 0) return cannot_store();
    data.remove_prefix(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
  return {};
}

Result<> read_at(const Fd& file, std::uint64_t offset, std::string& buffer) {
  for (std::size_t done = 0; done < buffer.size();) {
    const ssize_t count =
        ::pread(file.get(), &buffer[done], buffer.size() - done, static_cast<off_t>(offset + done));
    if (count < 0) return fail_errno("cannot read the file");
    if (count == 0) return fail("the file is cut short");
    done += static_cast<std::size_t>(count);
  }
  return {};
}

Result<> send_part(int socket, const Fd& file, std::uint64_t offset, std::uint64_t count) {
  auto position = static_cast<off_t>(offset);
  while (count > 0) {
    const ssize_t sent = ::sendfile(socket, file.get(), &position, count);
    if (sent < 0) return fail_errno("cannot send the file");
    if (sent == 0) return fail("the file is cut short");
    count -= static_cast<std::uint64_t>(sent);
  }
  return {};
}

std::uint64_t size_of(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return static_cast<std::uint64_t>(status.st_size);
}

void tell_operator(std::string_view message) {
  constexpr int most_messages = 20;
  static std::atomic<int> told = 0;
  if (told++ < most_messages) std::ignore = write_all(STDERR_FILENO, std::string(message) + "\n");
}

}  // namespace gpu_runner::actions_cache
