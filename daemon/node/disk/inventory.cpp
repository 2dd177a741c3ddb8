#include "daemon/node/disk/inventory.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "daemon/state/job_folder.hpp"
#include "support/files.hpp"
#include "support/walk.hpp"

namespace gpu_runner {
namespace {

using Items = std::vector<StoredItem>;
using enum StoredItem::Form;

std::time_t modified(const fs::path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? status.st_mtime : 0;
}

std::time_t last_use_of(const fs::path& folder) {
  const std::time_t recorded = modified(use_file(folder));
  return recorded != 0 ? recorded : modified(folder);
}

std::vector<fs::path> subfolders(const fs::path& parent) {
  std::vector<fs::path> folders;
  for (const auto& name : list_folder(parent)) {
    std::error_code ignored;
    if (fs::is_directory(fs::symlink_status(parent / name, ignored))) {
      folders.push_back(parent / name);
    }
  }
  return folders;
}

void add_store(Items& items, const fs::path& store) {
  for (const auto& kind : subfolders(store)) {
    for (const auto& entry : subfolders(kind)) {
      items.push_back(
          {kind.filename(), guarded_folder, entry, tree_size(entry), last_use_of(entry)});
    }
  }
}

// There may be millions of files, so they are counted by the minute.
void add_caches(Items& items, const fs::path& folder) {
  std::map<std::time_t, DiskAmount> minutes;
  DiskAmount folders{.bytes = 4 * kib, .inodes = 1};
  walk_tree(folder / "ccache", [&](const FoundFile& file) {
    const std::time_t minute_end = file.last_use() / 60 * 60 + 59;
    (S_ISDIR(file.status.st_mode) ? folders : minutes[minute_end]) += file.size();
  });
  std::time_t last_use = last_use_of(folder);
  for (const auto& [end, size] : minutes) {
    items.push_back({"ccache", ccache_minute, folder / "ccache", size, end});
    last_use = std::max(last_use, end);
  }
  for (const auto& cache : subfolders(folder / "builds")) {
    items.push_back({"builds", guarded_folder, cache, tree_size(cache), last_use_of(cache)});
    last_use = std::max(last_use, items.back().last_use);
  }
  // The whole folder goes with this item, so it must come after those.
  const DiskAmount rest = tree_size(folder / "tools") + folders;
  items.push_back({"tools", guarded_folder, folder, rest, last_use + 1});
}

void add_cache_entries(Items& items, const fs::path& folder) {
  walk_tree(folder, [&](const FoundFile& file) {
    if (!S_ISREG(file.status.st_mode)) return;
    items.push_back({"cache", plain, file.folder / file.name, file.size(), file.status.st_mtime});
  });
}

void add_jobs(Items& items, const fs::path& state_folder) {
  const auto folders = list_job_folders(state_folder);
  for (const auto& folder : folders) {
    std::error_code error;
    const DiskAmount size{static_cast<std::int64_t>(fs::file_size(folder.journal(), error)),
                          std::ssize(list_folder(folder.path())) + 1};
    // The next job's number follows from the newest.
    const auto form = &folder == &folders.back() ? kept : job;
    if (!error) items.push_back({"logs", form, folder.path(), size, modified(folder.journal())});
  }
}

}  // namespace

std::vector<StoredItem> take_inventory(const fs::path& state_folder) {
  Items items;
  add_store(items, state_folder / "store");
  for (const auto& repository : subfolders(state_folder / "caches")) {
    for (const auto& level : subfolders(repository)) {
      add_caches(items, level);
    }
  }
  for (const auto& repository : subfolders(state_folder / "actions-cache")) {
    add_cache_entries(items, repository);
  }
  for (const auto& run : subfolders(state_folder / "artifacts")) {
    items.push_back({"artifacts", guarded_folder, run, tree_size(run), modified(run)});
  }
  for (const auto& volume : subfolders(state_folder / "volumes")) {
    items.push_back({"volumes", kept, volume, tree_size(volume), modified(volume)});
  }
  for (const auto& job : subfolders(state_folder / "parked")) {
    items.push_back({"parked", kept, job, tree_size(job), modified(job)});
  }
  for (const auto& each : engine::list_images(state_folder)) {
    items.push_back({"image", image, each.record, each.size,
                     std::chrono::system_clock::to_time_t(each.last_use), each});
  }
  add_jobs(items, state_folder);
  std::ranges::sort(items, {},
                    [](const StoredItem& item) { return std::tie(item.last_use, item.path); });
  return items;
}

}  // namespace gpu_runner
