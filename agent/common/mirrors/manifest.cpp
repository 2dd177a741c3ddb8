#include "agent/common/mirrors/manifest.hpp"

#include <fcntl.h>

#include <array>

#include "agent/common/mirrors/checksum.hpp"

namespace gpu_runner::warm {
namespace {

using namespace std::string_view_literals;

constexpr std::int64_t nanoseconds_per_second = 1'000'000'000;

// In the machine's own byte order. The name follows, and then the children.
struct Record {
  Stamp stamp;
  git_oid id;
  std::uint32_t mode;
  std::uint32_t name_size;
  std::uint32_t children;
};

// Read once, because a process that writes a manifest has left /proc behind by then.
const std::string& heading() {
  static const std::string text =
      "gpu-runner tree 1\n" + read_file("/proc/sys/kernel/random/boot_id").value_or("");
  return text;
}

template <typename T>
void put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename T>
bool take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return true;
}

void put_entry(std::string& bytes, const Entry& entry) {
  put(bytes, Record{entry.stamp, entry.id, static_cast<std::uint32_t>(entry.mode),
                    static_cast<std::uint32_t>(entry.name.size()),
                    static_cast<std::uint32_t>(entry.children.size())});
  bytes += entry.name;
  for (const Entry& child : entry.children) {
    put_entry(bytes, child);
  }
}

bool take_entry(std::string_view& bytes, Entry& entry, int depth) {
  Record record{};
  if (depth > deepest_folder + 1 || !take(bytes, record) || record.name_size > bytes.size() ||
      record.children > bytes.size() / sizeof record) {
    return false;
  }
  entry.name = bytes.substr(0, record.name_size);
  bytes.remove_prefix(record.name_size);
  // Root follows these names.
  if (entry.name == ".." || entry.name.find_first_of("/\0"sv) != std::string::npos) return false;
  entry.mode = static_cast<git_filemode_t>(record.mode);
  entry.id = record.id;
  entry.stamp = record.stamp;
  entry.children.resize(record.children);
  for (Entry& child : entry.children) {
    if (!take_entry(bytes, child, depth + 1)) return false;
  }
  return true;
}

}  // namespace

Stamp Stamp::of(const struct stat& status) {
  // A job can set an mtime that is too large to count in nanoseconds.
  const auto count = [](const timespec& time) {
    return static_cast<std::int64_t>(
        (static_cast<std::uint64_t>(time.tv_sec) * nanoseconds_per_second) + time.tv_nsec);
  };
  return {status.st_dev, status.st_ino, status.st_size, count(status.st_ctim),
          count(status.st_mtim)};
}

Result<> set_time(int folder, const std::string& path, const timespec& time, Entry& entry) {
  const std::array times{time, time};
  struct stat status{};
  if (::utimensat(folder, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) != 0 ||
      ::fstatat(folder, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    return fail_errno("cannot set the time of '{}'", path);
  }
  entry.stamp = Stamp::of(status);
  return {};
}

std::string encode_manifest(const Manifest& manifest) {
  std::string bytes = heading();
  bytes.reserve(large_encoding);
  put(bytes, manifest.owner);
  put_entry(bytes, manifest.top);
  git::append_checksum(bytes);
  return bytes;
}

Result<Manifest> read_manifest(const fs::path& file) {
  const std::string& expected = heading();
  TRY_ASSIGN(const std::string content, read_file(file, 1024 * mib));
  if (!content.starts_with(expected) || !git::ends_with_checksum(content)) {
    return fail("{} is damaged or out of date", file.string());
  }
  std::string_view bytes = std::string_view(content).substr(expected.size());
  Manifest manifest;
  if (take(bytes, manifest.owner) && take_entry(bytes, manifest.top, 0)) return manifest;
  return fail("{} is damaged", file.string());
}

}  // namespace gpu_runner::warm
