// One repository's cache entries on the node's disk. Any of them may be evicted at any moment.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/services/cache/web/call.hpp"
#include "support/files.hpp"

namespace gpu_runner::actions_cache {

// The format of a cache entry, which is one file on a node and one object in a bucket.
//
//   the archive | a checksum of each block of it | JSON | footer
//
// The footer holds the sizes of the archive and of the JSON, a checksum of the two parts before it,
// and the format's version.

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

// Stays readable after its eviction.
struct Entry {
  Label label;
  std::shared_ptr<Fd> file;
};

// Sends a part of the archive, but no block that is damaged: false says that it has met one.
// `wait_for` is told how much of the file is needed next.
[[nodiscard]] Result<bool> send_checked(const Entry& entry, int socket, std::uint64_t offset,
                                        std::uint64_t count,
                                        const std::function<Result<>(std::uint64_t)>& wait_for);

class DiskCache {
 public:
  explicit DiskCache(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] const fs::path& folder() const { return folder_; }

  // Both drop what they find damaged. They check a small entry whole, and a large one's start.
  [[nodiscard]] std::optional<Entry> find(const EntryId& id) const;
  [[nodiscard]] std::optional<Entry> find_newest(const EntryId& start) const;

  // Counts as a use of the entry. Damage ends the transfer and drops the entry.
  [[nodiscard]] Content serve(const Entry& entry) const;

  // For a draft with its label. False if there is such an entry already.
  [[nodiscard]] Result<bool> add(const Fd& draft, const EntryId& id) const;

 private:
  [[nodiscard]] std::optional<Entry> open(const std::string& name) const;
  [[nodiscard]] bool starts_well(const Entry& entry) const;
  void drop(const std::string& name, const Fd& file) const;

  fs::path folder_;
};

}  // namespace gpu_runner::actions_cache
