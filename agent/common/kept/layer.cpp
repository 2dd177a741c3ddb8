#include "agent/common/kept/layer.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <limits>
#include <set>

#include "support/text.hpp"

namespace gpu_runner::kept {
namespace {

constexpr std::size_t largest_list = std::numeric_limits<std::uint32_t>::max();

// The file `uses` of a layer, in memory. Jobs set its times in place.
class Uses {
 public:
  explicit Uses(const fs::path& folder)
      : file_(open_file(folder / "uses", O_RDWR | O_NOFOLLOW).value_or(Fd())) {
    struct stat status{};
    if (::fstat(file_.get(), &status) != 0) return;
    const std::size_t count = static_cast<std::size_t>(status.st_size) / sizeof(FileUse);
    void* start = ::mmap(nullptr, count * sizeof(FileUse), PROT_READ, MAP_SHARED, file_.get(), 0);
    if (start != MAP_FAILED) all_ = {static_cast<FileUse*>(start), count};
  }
  Uses(const Uses&) = delete;
  Uses& operator=(const Uses&) = delete;
  ~Uses() {
    if (!all_.empty()) ::munmap(all_.data(), all_.size_bytes());
  }

  [[nodiscard]] std::span<const FileUse> all() const { return all_; }

  // Not through the mapping, where a full disk would be a signal.
  void set_time(const FileUse& use, std::int64_t time) const {
    const auto offset = (&use - all_.data()) * sizeof use + offsetof(FileUse, last_use);
    std::ignore = ::pwrite(file_.get(), &time, sizeof time, static_cast<off_t>(offset));
  }

 private:
  Fd file_;
  std::span<FileUse> all_;
};

bool give(int folder, const char* name, const User& owner) {
  return ::fchownat(folder, name, owner.uid, owner.gid, AT_SYMLINK_NOFOLLOW) == 0;
}

using Place = FolderCursor::Place;

// A newer entry may have made it, for its files.
bool make_folder(const Place& place) {
  if (::mkdirat(place.folder, place.name, 0755) != 0) return errno == EEXIST;
  return ::fchmodat(place.folder, place.name, 0755, 0) == 0;
}

Fd open_folder(int top, const std::string& path, const User* owner) {
  Fd folder = open_resolving(top, path.empty() ? "." : path.c_str(), O_PATH | O_DIRECTORY,
                             RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
  if (folder || errno != ENOENT || owner == nullptr || path.empty()) return folder;
  FolderCursor above(top);
  const auto [parent, name] = above.find(path, owner);
  const bool made = parent >= 0 && make_folder({parent, name}) && give(parent, name, *owner);
  return made ? open_folder(top, path, nullptr) : Fd();
}

bool copy_link(const Place& from, const Place& to, const struct stat& status) {
  const std::array times{status.st_atim, status.st_mtim};
  std::array<char, PATH_MAX + 1> text{};
  const bool made = ::readlinkat(from.folder, from.name, text.data(), PATH_MAX) >= 0 &&
                    ::symlinkat(text.data(), to.folder, to.name) == 0;
  if (made) ::utimensat(to.folder, to.name, times.data(), AT_SYMLINK_NOFOLLOW);
  return made;
}

bool copy_file(const Place& from, const Place& to, const struct stat& status) {
  const Fd input(::openat(from.folder, from.name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  const Fd output(::openat(to.folder, to.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!output) return false;
  off_t done = 0;
  while (done < status.st_size && ::sendfile(output.get(), input.get(), &done, 1 << 30) > 0) {
  }
  const std::array times{status.st_atim, status.st_mtim};
  if (done == status.st_size && ::futimens(output.get(), times.data()) == 0 &&
      ::fchmod(output.get(), status.st_mode & ACCESSPERMS) == 0) {
    return true;
  }
  const int error = errno;
  ::unlinkat(to.folder, to.name, 0);
  errno = error;
  return false;
}

bool bring_file(const Place& from, const Place& to) {
  struct stat status{};
  if (::fstatat(from.folder, from.name, &status, AT_SYMLINK_NOFOLLOW) != 0) return false;
  if (S_ISLNK(status.st_mode)) return copy_link(from, to, status);
  if (S_ISDIR(status.st_mode)) return make_folder(to);
  errno = EINVAL;
  if (!S_ISREG(status.st_mode)) return false;
  // An empty file of an overlay may be marked as having its data in a lower layer.
  if (status.st_size == 0) return copy_file(from, to, status);
  // Later jobs must be able to read it.
  if ((status.st_mode & S_IRUSR) == 0) {
    status.st_mode |= S_IRUSR;
    if (::fchmodat(from.folder, from.name, status.st_mode & ACCESSPERMS, 0) != 0) return false;
  }
  return ::linkat(from.folder, from.name, to.folder, to.name, 0) == 0 ||
         (errno == EXDEV && copy_file(from, to, status));
}

std::string_view take_field(std::string_view& text) {
  const std::string_view field = take_bytes(text, text.find('\0'));
  take_bytes(text, 1);
  return field;
}

}  // namespace

DiskAmount Layer::size() const {
  DiskAmount sum;
  for (const CachePart& part : parts) {
    sum += part.size;
  }
  return sum;
}

FolderCursor::Place FolderCursor::find(const std::string& path, const User* owner) {
  const std::size_t name = path.rfind('/') + 1;
  const std::string_view parent = std::string_view(path).substr(0, name == 0 ? 0 : name - 1);
  if (!folder_ || parent != path_) {
    path_ = parent;
    folder_.reset();
    folder_ = open_folder(top_, path_, owner);
  }
  return {folder_.get(), path.c_str() + name};
}

Result<LayerWriter> LayerWriter::start(const fs::path& folder, User owner) {
  TRY(make_folders(folder / "files"));
  TRY_ASSIGN(Fd files, open_file(folder / "files", O_PATH | O_DIRECTORY | O_NOFOLLOW));
  if (give(files.get(), ".", owner)) return LayerWriter(folder, std::move(owner), std::move(files));
  return fail_errno("cannot give a cache to user {}", owner.uid);
}

LayerWriter::LayerWriter(const fs::path& folder, User owner, Fd files)
    : folder_(folder),
      owner_(std::move(owner)),
      files_(std::move(files)),
      cursor_(files_.get()),
      layer_{.name = folder.filename()} {}

Result<> LayerWriter::add(Entry entry, std::span<const FileSource> files, FolderCursor& source) {
  const std::size_t earlier_uses = uses_.size();
  entry.paths.clear();
  entry.bytes = 0;
  for (const FileSource& file : files) {
    const Place to = cursor_.find(file.path, &owner_);
    const bool is_there =
        to.folder >= 0 &&
        (file.link.empty() ? bring_file(source.find(file.from), to)
                           : ::symlinkat(file.link.c_str(), to.folder, to.name) == 0);
    if (is_there) entry.paths.push_back(file.path);
    struct stat status{};
    const auto is_owned = [&] {
      return (status.st_uid == owner_.uid && status.st_gid == owner_.gid) ||
             give(to.folder, to.name, owner_);
    };
    if (!is_there || ::fstatat(to.folder, to.name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !is_owned()) {
      // Not the file's name, which is the job's text.
      Failure failure =
          errno == EPERM
              ? fail("a file of {} belongs to another user; run the tool without sudo", entry.cache)
              : fail_errno("cannot store a file of {}", entry.cache);
      for (const std::string& path : entry.paths) {
        const Place added = cursor_.find(path);
        ::unlinkat(added.folder, added.name, 0);
      }
      uses_.resize(earlier_uses);
      return failure;
    }
    // A file system that compresses or writes late reports too few blocks.
    entry.bytes += std::max<std::int64_t>(status.st_blocks * S_BLKSIZE, status.st_size);
    uses_.push_back({status.st_ino, status.st_size, entry.last_use, count_});
  }
  list(entry);
  return {};
}

// Each field ends with a zero byte, as a path may hold any other. An empty one ends the entry.
void LayerWriter::list(const Entry& entry) {
  entries_ += fmt::format("{1}{0}{2}{0}{3}{0}{4}{0}", '\0', entry.cache, entry.key,
                          static_cast<char>(entry.kind), entry.bytes);
  for (const std::string& path : entry.paths) {
    entries_.append(path.c_str(), path.size() + 1);
  }
  entries_ += '\0';
  ++count_;
  auto& parts = layer_.parts;
  if (parts.empty() || parts.back().cache != entry.cache) parts.push_back({entry.cache});
  ++parts.back().entries;
  parts.back().size += entry.size();
}

Result<> LayerWriter::finish() {
  std::ranges::sort(uses_, {}, &FileUse::inode);
  const std::string_view uses(reinterpret_cast<const char*>(uses_.data()),
                              uses_.size() * sizeof(FileUse));
  TRY(write_file(folder_ / "entries", entries_));
  TRY(write_file(folder_ / "uses", uses));
  if (give(AT_FDCWD, (folder_ / "uses").c_str(), owner_)) return {};
  return fail_errno("cannot give a cache to user {}", owner_.uid);
}

Result<std::vector<Entry>> read_entries(const fs::path& folder) {
  TRY_ASSIGN(const std::string text, read_file(folder / "entries", largest_list));
  std::vector<Entry> entries;
  for (std::string_view rest = text; !rest.empty();) {
    Entry& entry = entries.emplace_back();
    entry.cache = take_field(rest);
    entry.key = take_field(rest);
    const std::string_view kind = take_field(rest);
    const auto bytes = parse_integer(take_field(rest));
    for (auto path = take_field(rest); !path.empty(); path = take_field(rest)) {
      entry.paths.emplace_back(path);
    }
    if (kind.size() != 1 || !bytes || entry.paths.empty() || !text.ends_with({"\0\0", 2})) {
      return fail("{} is damaged", (folder / "entries").string());
    }
    entry.kind = static_cast<Entry::Kind>(kind.front());
    entry.bytes = *bytes;
  }
  const Uses uses(folder);
  for (const FileUse& use : uses.all()) {
    if (use.entry >= entries.size()) continue;
    entries[use.entry].last_use = std::max(entries[use.entry].last_use, use.last_use);
  }
  return entries;
}

std::vector<std::int64_t> note_uses(const fs::path& folder, const Layer& layer,
                                    std::span<const OpenedFile> files) {
  const Uses uses(folder);
  const std::time_t time = std::time(nullptr);
  std::set<std::uint64_t> entries;
  for (const OpenedFile& file : files) {
    for (const FileUse& use :
         std::ranges::equal_range(uses.all(), file.inode, {}, &FileUse::inode)) {
      // With a pool's `disk`, the job's own files have inodes of another file system.
      if (use.bytes == file.bytes && entries.insert(use.entry).second) uses.set_time(use, time);
    }
  }
  std::vector<std::int64_t> hits;
  std::uint64_t first = 0;
  for (const CachePart& part : layer.parts) {
    const std::uint64_t end = first + static_cast<std::uint64_t>(part.entries);
    hits.push_back(std::distance(entries.lower_bound(first), entries.lower_bound(end)));
    first = end;
  }
  return hits;
}

}  // namespace gpu_runner::kept
