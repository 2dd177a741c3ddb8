// One repository's cache entries on the node's disk. Any of them may be evicted at any moment.
#pragma once

#include <optional>

#include "agent/services/cache/entries/label.hpp"
#include "agent/services/cache/web/call.hpp"

namespace gpu_runner::actions_cache {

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
