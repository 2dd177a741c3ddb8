// What a warm tree held when it was last out of every job's reach.
#pragma once

#include <git2/oid.h>
#include <git2/types.h>
#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::warm {

// Whatever is done to a file moves its ctime, and no job can set that.
struct Stamp {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t size = 0;
  // In nanoseconds.
  std::int64_t changed = 0;
  std::int64_t modified = 0;

  [[nodiscard]] static Stamp of(const struct stat& status);
  bool operator==(const Stamp&) const = default;
};

struct Entry {
  enum class State { missing, partial, whole };

  std::string name;
  git_filemode_t mode = GIT_FILEMODE_TREE;
  git_oid id{};
  Stamp stamp;
  // In git's order.
  std::vector<Entry> children;
  // What sweep() found; not stored. A folder is partial if something below it is missing.
  State state = State::missing;

  // A submodule is an empty one.
  [[nodiscard]] bool is_folder() const {
    return mode == GIT_FILEMODE_TREE || mode == GIT_FILEMODE_COMMIT;
  }
};

// Sets the times of the entry's file, which is `path` in the open `folder`, and stamps it anew.
[[nodiscard]] Result<> set_time(int folder, const std::string& path, const timespec& time,
                                Entry& entry);

struct Owner {
  uid_t uid = 0;
  gid_t gid = 0;

  bool operator==(const Owner&) const = default;
};

struct Manifest {
  Owner owner;
  Entry top;
};

// The most folders within each other.
constexpr int deepest_folder = 128;
// Room that is never touched costs nothing, while growing into it copies and faults at each step.
constexpr std::size_t large_encoding = 32 * mib;

[[nodiscard]] std::string encode_manifest(const Manifest& manifest);

// Fails for one that is damaged, of another format, or from before the machine last started: the
// files are not synced, so a crash may have left them with the right stamps and the wrong content.
[[nodiscard]] Result<Manifest> read_manifest(const fs::path& file);

}  // namespace gpu_runner::warm
