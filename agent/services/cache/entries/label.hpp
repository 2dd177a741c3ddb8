// The format of a cache entry, which is one file on a node and one object in a bucket.
//
//   the archive | a checksum of each block of it | JSON | footer
//
// The footer holds the sizes of the archive and of the JSON, a checksum of the two parts before it,
// and the format's version.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::actions_cache {

constexpr std::uint64_t block_size = mib;

struct EntryId {
  std::string scope;
  // The client's hash of the paths and the compression.
  std::string version;
  std::string key;

  bool operator==(const EntryId&) const = default;

  // Safe for a file and for an object, whatever the parts hold.
  [[nodiscard]] std::string name() const;
  // How the names of all entries start whose key starts with this one. Those of others may too.
  [[nodiscard]] std::string name_start() const;
  [[nodiscard]] bool is_start_of(const EntryId& other) const;
};

// All that follows the archive.
struct Label {
  EntryId id;
  // In microseconds since 1970.
  std::int64_t created = 0;
  std::uint64_t size = 0;
  std::vector<std::uint64_t> checksums;

  // Reads one block of the archive into `buffer`, and says whether it is as it was.
  [[nodiscard]] bool is_intact(const Fd& file, std::uint64_t block, std::string& buffer) const;
};

// Makes an entry of an archive.
[[nodiscard]] Result<> append_label(const Fd& archive, const EntryId& id);

// Fills the buffer from this offset of an entry.
using ReadAt = std::function<Result<>(std::uint64_t offset, std::string& buffer)>;

// An error of `read` is passed on. Damage is bad_input; a later format is not.
[[nodiscard]] Result<Label> read_label(const std::string& name, std::uint64_t entry_size,
                                       const ReadAt& read);

}  // namespace gpu_runner::actions_cache
