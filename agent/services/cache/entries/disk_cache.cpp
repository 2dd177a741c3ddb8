#include "agent/services/cache/entries/disk_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "agent/services/cache/files/draft.hpp"

namespace gpu_runner::actions_cache {
namespace {

// Damage that a lookup finds is a plain miss, but checking more would delay every download.
constexpr std::size_t blocks_checked_at_lookup = 32;

}  // namespace

Result<bool> send_checked(const Entry& entry, int socket, std::uint64_t offset, std::uint64_t count,
                          const std::function<Result<>(std::uint64_t)>& wait_for) {
  std::string buffer;
  for (const std::uint64_t end = offset + count; offset < end;) {
    const std::uint64_t block = offset / block_size;
    const std::uint64_t block_end = std::min((block + 1) * block_size, entry.label.size);
    if (wait_for) TRY(wait_for(block_end));
    if (!entry.label.is_intact(*entry.file, block, buffer)) return false;
    const std::uint64_t next = std::min(block_end, end);
    TRY(send_part(socket, *entry.file, offset, next - offset));
    offset = next;
  }
  return true;
}

std::optional<Entry> DiskCache::find(const EntryId& id) const {
  auto entry = open(id.name());
  return entry && starts_well(*entry) ? entry : std::nullopt;
}

std::optional<Entry> DiskCache::find_newest(const EntryId& start) const {
  const std::string name_start = start.name_start();
  std::set<std::pair<std::int64_t, std::string>, std::greater<>> by_age;
  for (const auto& name : list_folder(folder_)) {
    if (!name.starts_with(name_start)) continue;
    const auto entry = open(name);
    if (entry && start.is_start_of(entry->label.id)) by_age.emplace(entry->label.created, name);
  }
  for (const auto& [created, name] : by_age) {
    auto entry = open(name);
    if (entry && starts_well(*entry)) return entry;
  }
  return std::nullopt;
}

Content DiskCache::serve(const Entry& entry) const {
  ::futimens(entry.file->get(), nullptr);
  return {entry.label.size,
          {{"Content-Type", "application/octet-stream"}},
          [disk = *this, entry](int socket, std::uint64_t offset, std::uint64_t count) -> Result<> {
            TRY_ASSIGN(const bool intact, send_checked(entry, socket, offset, count, {}));
            if (intact) return {};
            disk.drop(entry.label.id.name(), *entry.file);
            return fail("the entry is damaged");
          }};
}

// Nothing is synced: what a power cut spoils fails its checksums.
Result<bool> DiskCache::add(const Fd& draft, const EntryId& id) const {
  return publish(draft, folder_ / id.name());
}

std::optional<Entry> DiskCache::open(const std::string& name) const {
  auto file = open_file(folder_ / name, O_RDONLY | O_NOFOLLOW);
  if (!file) return std::nullopt;
  bool readable = true;
  auto label = read_label(name, size_of(*file), [&](std::uint64_t offset, std::string& buffer) {
    auto read = read_at(*file, offset, buffer);
    readable = read.has_value();
    return read;
  });
  if (label) return Entry{std::move(*label), std::make_shared<Fd>(std::move(*file))};
  if (!readable || label.error().kind == ErrorKind::bad_input) drop(name, *file);
  return std::nullopt;
}

bool DiskCache::starts_well(const Entry& entry) const {
  const std::size_t blocks = std::min(entry.label.checksums.size(), blocks_checked_at_lookup);
  std::string buffer;
  for (std::size_t block = 0; block < blocks; ++block) {
    if (entry.label.is_intact(*entry.file, block, buffer)) continue;
    drop(entry.label.id.name(), *entry.file);
    return false;
  }
  return true;
}

void DiskCache::drop(const std::string& name, const Fd& file) const {
  // Another job may have put a sound entry in its place.
  std::error_code ignored;
  if (!fs::equivalent(folder_ / name, path_of(file), ignored)) return;
  ::unlink((folder_ / name).c_str());
  tell_operator(fmt::format("the cache entry {} was damaged and has been dropped", name));
}

}  // namespace gpu_runner::actions_cache
