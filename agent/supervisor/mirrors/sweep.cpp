#include "agent/supervisor/mirrors/sweep.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <unordered_set>

#include "agent/common/system/parallel.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"

namespace gpu_runner::warm {
namespace {

using State = Entry::State;

// Threads pay only for a large tree, which a few folders at the top are the sign of.
constexpr std::size_t entries_per_thread = 4;

// All that an owner can set on a folder besides its mode and times, such as a default ACL.
std::string traits_of(int folder) {
  int flags = 0;
  ::ioctl(folder, FS_IOC_GETFLAGS, &flags);
  flags &= ~(FS_INDEX_FL | FS_EXTENT_FL | FS_INLINE_DATA_FL | FS_HUGE_FILE_FL);
  fsxattr more{};
  ::ioctl(folder, FS_IOC_FSGETXATTR, &more);
  std::array<char, 256> names;
  const ssize_t size = ::flistxattr(folder, names.data(), names.size());
  return fmt::format("{} {} {} {} {} {}", flags, more.fsx_xflags & ~FS_XFLAG_HASATTR,
                     more.fsx_projid, more.fsx_extsize, size,
                     std::string_view(names.data(), std::max<ssize_t>(size, 0)));
}

Result<std::vector<std::string>> strangers_in(int folder, const Entry& entry) {
  std::unordered_set<std::string_view> known;
  for (const Entry& child : entry.children) {
    known.insert(child.name);
  }
  FolderReader reader(folder, ".");
  std::vector<std::string> names;
  while (const char* name = reader.next()) {
    if (!known.contains(name)) names.emplace_back(name);
  }
  if (reader.error() == 0) return names;
  return fail("cannot list the folder '{}': {}", entry.name, errno_text(reader.error()));
}

class Sweeper {
 public:
  Sweeper(const Fd& top, const Fd& trash, const Owner& before, const std::optional<NextUse>& next)
      : trash_(trash), before_(before), next_(next), plain_traits_(traits_of(top.get())) {}

  Result<> visit(int parent, Entry& entry) const {
    entry.state = State::missing;
    struct stat status{};
    if (::fstatat(parent, entry.name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      return errno == ENOENT ? Result<>() : fail_errno("cannot look at '{}'", entry.name);
    }
    if (entry.is_folder()) {
      TRY(visit_folder(parent, entry, status));
    } else if (Stamp::of(status) == entry.stamp && status.st_nlink == 1) {
      entry.state = State::whole;
    }
    if (entry.state == State::missing) return discard(parent, entry.name);
    return next_ ? renew(parent, entry, *next_) : Result<>();
  }

  Result<> discard_strangers(int folder, const Entry& entry) const {
    TRY_ASSIGN(const auto names, strangers_in(folder, entry));
    for (const auto& name : names) {
      TRY(discard(folder, name));
    }
    return {};
  }

 private:
  // A build writes beside its sources, so a folder that was touched is mended rather than dropped.
  Result<> visit_folder(int parent, Entry& entry, const struct stat& status) const {
    const bool usual = status.st_mode == (S_IFDIR | 0755) && status.st_dev == entry.stamp.device &&
                       Owner{status.st_uid, status.st_gid} == before_;
    if (!usual) return {};
    const Fd folder(
        ::openat(parent, entry.name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!folder) return {};
    if (Stamp::of(status) != entry.stamp) {
      if (traits_of(folder.get()) != plain_traits_) return {};
      TRY(discard_strangers(folder.get(), entry));
    }
    entry.state = State::whole;
    for (Entry& child : entry.children) {
      TRY(visit(folder.get(), child));
      if (child.state != State::whole) entry.state = State::partial;
    }
    return {};
  }

  Result<> discard(int parent, const std::string& name) const {
    if (::unlinkat(parent, name.c_str(), 0) == 0) return {};
    // Without root, moving a folder takes the right to write to it.
    const bool movable = ::geteuid() == 0 || ::fchmodat(parent, name.c_str(), 0700, 0) == 0;
    if (movable && ::renameat(parent, name.c_str(), trash_.get(), random_hex(16).c_str()) == 0)
      return {};
    return fail_errno("cannot take '{}' out", name);
  }

  Result<> renew(int parent, Entry& entry, const NextUse& next) const {
    const auto [uid, gid] = next.owner;
    if (before_ != next.owner &&
        ::fchownat(parent, entry.name.c_str(), uid, gid, AT_SYMLINK_NOFOLLOW) != 0) {
      return fail_errno("cannot give '{}' to user {}", entry.name, uid);
    }
    // A folder gets its time once its content is final.
    return entry.is_folder() ? Result<>() : set_time(parent, entry.name, next.time, entry);
  }

  const Fd& trash_;
  Owner before_;
  std::optional<NextUse> next_;
  std::string plain_traits_;
};

}  // namespace

Result<> sweep(const Fd& top, const Fd& trash, Manifest& manifest,
               const std::optional<NextUse>& next) {
  const Sweeper sweeper(top, trash, manifest.owner, next);
  auto& entries = manifest.top.children;
  manifest.top.state = State::partial;
  if (next) manifest.owner = next->owner;
  TRY(sweeper.discard_strangers(top.get(), manifest.top));
  return for_each_at_once(
      entries.size(), std::min(useful_threads(), entries.size() / entries_per_thread),
      [&](std::size_t number) { return sweeper.visit(top.get(), entries[number]); });
}

}  // namespace gpu_runner::warm
