#include "agent/supervisor/disk/additions.hpp"

#include <fcntl.h>
#include <sys/fanotify.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace gpu_runner {
namespace {

// By its path, and by its folder's inode, as either may be what stays.
std::array<std::size_t, 2> names_of(const FoundFile& file) {
  const std::hash<std::string_view> hash;
  struct stat parent{};
  ::fstat(file.parent, &parent);
  constexpr std::size_t mixer = 0x9e3779b97f4a7c15;
  return {hash(file.name) + (mixer * hash(file.folder.native())),
          hash(file.name) + (mixer * parent.st_ino)};
}

fs::path visits_file(const fs::path& folder) {
  return folder.parent_path() / (".visits-" + folder.filename().string());
}

// Of the bytes of a file_handle.
std::size_t hash_handle(std::string_view bytes) {
  unsigned length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  return std::hash<std::string_view>()(bytes.substr(sizeof(file_handle), length));
}

}  // namespace

bool is_on_own_disk(const HostSpec& spec, const fs::path& folder) {
  struct stat own{};
  struct stat status{};
  ::stat(spec.job_folder.c_str(), &own);
  ::stat(folder.c_str(), &status);
  return status.st_dev == own.st_dev || major(status.st_dev) != 0;
}

VolumeAdditions::VolumeAdditions(fs::path folder, fs::path path)
    : folder_(std::move(folder)),
      path_(std::move(path)),
      visits_(
          ::open(visits_file(folder_).c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)),
      reports_(::fanotify_init(FAN_CLOEXEC | FAN_NONBLOCK | FAN_REPORT_FID | FAN_UNLIMITED_QUEUE,
                               O_RDONLY)) {
  struct flock own{.l_type = F_RDLCK};
  struct flock other{.l_type = F_WRLCK};
  ::clock_gettime(CLOCK_REALTIME, &arrival_);
  const std::array times{arrival_, arrival_};
  came_first_ = ::fcntl(visits_.get(), F_OFD_SETLK, &own) == 0 &&
                ::futimens(visits_.get(), times.data()) == 0 &&
                ::fcntl(visits_.get(), F_OFD_GETLK, &other) == 0 && other.l_type == F_UNLCK;
  first_size_ = tree_size(folder_, [&](const FoundFile& file) {
    std::ranges::copy(names_of(file), std::back_inserter(first_names_));
    return true;
  });
  std::ranges::sort(first_names_);
}

void VolumeAdditions::watch(const DetachedMount& mount) const {
  ::fanotify_mark(reports_.get(), FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_CLOSE_WRITE, mount.root(),
                  ".");
}

void VolumeAdditions::read_reports() {
  constexpr std::size_t before_handle =
      sizeof(fanotify_event_metadata) + sizeof(fanotify_event_info_fid);
  std::array<char, 16384> buffer{};
  for (ssize_t size = 0; (size = ::read(reports_.get(), buffer.data(), buffer.size())) > 0;) {
    fanotify_event_metadata report{};
    for (std::string_view rest(buffer.data(), size); !rest.empty();
         rest.remove_prefix(report.event_len)) {
      std::memcpy(&report, rest.data(), sizeof report);
      if (report.event_len < before_handle + sizeof(file_handle)) continue;
      written_.insert(hash_handle(rest.substr(before_handle)));
    }
  }
}

bool VolumeAdditions::was_alone() const {
  struct stat status{};
  return came_first_ && ::fstat(visits_.get(), &status) == 0 &&
         status.st_mtim.tv_sec == arrival_.tv_sec && status.st_mtim.tv_nsec == arrival_.tv_nsec;
}

bool VolumeAdditions::has(const FoundFile& file) const {
  for (const std::size_t name : names_of(file)) {
    if (std::ranges::binary_search(first_names_, name)) return false;
  }
  // A container has a mount of its own, of which there are no reports. What the operator copies
  // in meanwhile has another owner.
  struct stat volume{};
  if (was_alone() && ::stat(folder_.c_str(), &volume) == 0 && volume.st_uid == file.status.st_uid) {
    return true;
  }
  alignas(file_handle) std::array<char, sizeof(file_handle) + MAX_HANDLE_SZ> bytes{};
  auto* handle = reinterpret_cast<file_handle*>(bytes.data());
  handle->handle_bytes = MAX_HANDLE_SZ;
  int mount = 0;
  return ::name_to_handle_at(file.parent, file.name, handle, &mount, 0) == 0 &&
         written_.contains(hash_handle({bytes.data(), bytes.size()}));
}

}  // namespace gpu_runner
