#include "daemon/node/disk/kept_caches.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "agent/contract/kept.hpp"
#include "daemon/loop/log.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::kept {
namespace {

// Only its holder takes layers off the list.
fs::path tidy_lock(const Stack& stack) {
  return stack.folder() / "tidy.lock";
}

// A layer is joined with the next older one unless that is much larger. So a stack has few layers,
// and a large one is seldom linked anew.
std::size_t count_to_join(const std::vector<Layer>& layers) {
  constexpr std::int64_t few_files = 500;
  std::int64_t files = 0;
  std::size_t count = 0;
  while (count < layers.size() &&
         (count == 0 || layers[count].size().inodes <= 2 * files + few_files)) {
    files += layers[count++].size().inodes;
  }
  return count;
}

struct Surviving {
  Entry entry;
  std::size_t layer = 0;
};

// By cache. A layer whose list is damaged has none.
std::vector<Surviving> survivors(const Stack& stack, std::span<const Layer> layers,
                                 const std::set<std::string>& evicted) {
  std::vector<Surviving> all;
  std::unordered_set<std::string> keys;
  std::unordered_set<std::string> paths;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    auto entries = read_entries(stack.folder() / layers[index].name);
    for (Entry& entry : std::move(entries).value_or(std::vector<Entry>())) {
      const bool is_newest = keys.insert(entry.key).second;
      if (evicted.contains(entry.key) || (!is_newest && entry.kind != Entry::Kind::growing))
        continue;
      if (entry.kind == Entry::Kind::growing) {
        std::erase_if(entry.paths, [&](const auto& path) { return !paths.insert(path).second; });
      }
      if (!entry.paths.empty()) all.push_back({std::move(entry), index});
    }
  }
  std::ranges::sort(all, {}, [](const Surviving& each) {
    return std::tie(each.entry.cache, each.layer, each.entry.key);
  });
  return all;
}

Result<Layer> link_anew(const Stack& stack, const HeldLayer& draft, std::span<const Layer> layers,
                        const std::vector<Surviving>& entries) {
  struct stat owner{};
  if (::stat(stack.folder().c_str(), &owner) != 0) {
    return fail_errno("cannot read {}", stack.folder().string());
  }
  TRY_ASSIGN(LayerWriter writer,
             LayerWriter::start(stack.folder() / draft.name, {owner.st_uid, owner.st_gid}));
  std::vector<Fd> tops;
  std::vector<FolderCursor> cursors;
  for (const Layer& layer : layers) {
    const fs::path top = stack.folder() / layer.name / "files";
    tops.push_back(open_file(top, O_PATH | O_DIRECTORY | O_NOFOLLOW).value_or(Fd()));
    cursors.emplace_back(tops.back().get());
  }
  for (const auto& [entry, layer] : entries) {
    std::vector<FileSource> files;
    files.reserve(entry.paths.size());
    for (const std::string& path : entry.paths) {
      files.push_back({path, path});
    }
    // Otherwise the entry has lost a file, or a newer one is in its way, and it goes.
    auto added = writer.add(entry, files, cursors[layer]);
    if (!added && room_of(stack.folder()).is_full()) return Failure(added.error());
  }
  TRY(writer.finish());
  return writer.layer();
}

Result<> sync(const Stack& stack) {
  TRY_ASSIGN(const Fd folder, open_file(stack.folder(), O_RDONLY | O_DIRECTORY));
  if (::syncfs(folder.get()) == 0) return {};
  return fail_errno("cannot write {} to the disk", stack.folder().string());
}

// Puts one layer in the place of these, which follow each other.
Result<> replace(const Stack& stack, std::span<const Layer> layers,
                 const std::set<std::string>& evicted) {
  const std::vector<Surviving> entries = survivors(stack, layers, evicted);
  HeldLayer draft;
  Layer joined;
  if (!entries.empty()) {
    TRY_ASSIGN(draft, stack.make_layer());
    TRY_ASSIGN(joined, link_anew(stack, draft, layers, entries));
    TRY(sync(stack));
  }
  const auto is_replaced = [&](const Layer& layer) {
    return std::ranges::count(layers, layer.name, &Layer::name) > 0;
  };
  return stack.change([&](StackList& list) {
    const auto first = std::ranges::find_if(list.layers, is_replaced);
    if (!joined.parts.empty()) list.layers.insert(first, joined);
    std::erase_if(list.layers, is_replaced);
    std::erase_if(list.bases, [&](const auto& each) { return evicted.contains(each.second.key); });
  });
}

Result<> note_synced(const Stack& stack, const std::vector<Layer>& layers) {
  return stack.change([&](StackList& list) {
    for (Layer& layer : list.layers) {
      if (std::ranges::count(layers, layer.name, &Layer::name) > 0) layer.unsynced_in.clear();
    }
  });
}

std::set<std::string> keys_of_former_folders(const Stack& stack,
                                             const std::vector<std::string>& folders) {
  std::set<std::string> keys;
  if (!has_former_folder(stack.read().value_or(StackList()), folders)) return keys;
  for (const Entry& entry : read_stack(stack).entries) {
    if (is_former_folder(entry.cache, folders)) keys.insert(entry.key);
  }
  return keys;
}

// A later job may make such an entry anew, and what others had added to the old one would not fit.
Result<> evict_additions_to(const Stack& stack, const std::set<std::string>& keys) {
  if (!stack.folder().filename().string().starts_with("branch")) return {};
  for (const std::string& name : list_folder(stack.folder().parent_path())) {
    // A volume's additions are to the volume itself.
    if (contains(name, "@")) continue;
    const Stack other(stack.folder().parent_path() / name);
    std::set<std::string> added;
    for (const auto& [path, base] : other.read().value_or(StackList()).bases) {
      if (keys.contains(base.key)) added.insert(base.key);
    }
    if (!added.empty()) TRY(evict(other, added));
  }
  return {};
}

// An empty one has only its counts, which are of use for a while.
Result<> remove_if_abandoned(const Stack& stack) {
  std::error_code error;
  const auto age = fs::file_time_type::clock::now() - fs::last_write_time(stack.folder(), error);
  const auto names = list_folder(stack.folder());
  const auto is_layer = [&](const std::string& name) { return is_folder(stack.folder() / name); };
  if (error || age < std::chrono::days(1) || std::ranges::any_of(names, is_layer)) return {};
  return remove_tree(stack.folder());
}

}  // namespace

std::vector<Stack> list_stacks(const fs::path& state_folder) {
  std::vector<Stack> stacks;
  const fs::path top = stacks_folder(state_folder);
  for (const std::string& repository : list_folder(top)) {
    for (const std::string& name : list_folder(top / repository)) {
      if (is_folder(top / repository / name)) stacks.emplace_back(top / repository / name);
    }
  }
  return stacks;
}

StackEntries read_stack(const Stack& stack) {
  StackEntries found;
  std::unordered_map<std::string, std::size_t> positions;
  for (const HeldLayer& layer : stack.hold_listed()) {
    for (Entry& entry : read_entries(stack.folder() / layer.name).value_or(std::vector<Entry>())) {
      const auto [position, is_new] = positions.try_emplace(entry.key, found.entries.size());
      if (is_new) {
        found.entries.push_back(std::move(entry));
      } else if (entry.kind != Entry::Kind::growing) {
        found.hidden += entry.size();
      } else {
        Entry& newer = found.entries[position->second];
        newer.bytes += entry.bytes;
        newer.last_use = std::max(newer.last_use, entry.last_use);
        std::ranges::move(entry.paths, std::back_inserter(newer.paths));
      }
    }
  }
  return found;
}

Result<> evict(const Stack& stack, const std::set<std::string>& keys) {
  {
    // Not on a full disk, where the lock's file may be missing.
    const auto turn = lock_file(tidy_lock(stack));
    TRY_ASSIGN(const StackList list, stack.read());
    auto replaced = replace(stack, list.layers, keys);
    // To evict some entries takes room for the others' folders.
    if (!replaced && room_of(stack.folder()).is_full()) {
      replaced = stack.change([](StackList& all) { all = {.counts = all.counts}; });
    }
    TRY(stack.remove_unlisted());
    TRY(replaced);
  }
  return evict_additions_to(stack, keys);
}

Result<> tidy(const Stack& stack) {
  TRY_ASSIGN(const auto turn, try_lock_file(tidy_lock(stack)));
  if (!turn) return {};
  TRY(stack.remove_unlisted());
  for (;;) {
    TRY_ASSIGN(const StackList list, stack.read());
    const auto is_synced = [](const Layer& layer) { return layer.unsynced_in.empty(); };
    if (const std::size_t count = count_to_join(list.layers); count > 1) {
      TRY(replace(stack, std::span(list.layers).first(count), {}));
      TRY(stack.remove_unlisted());
    } else if (!std::ranges::all_of(list.layers, is_synced)) {
      TRY(sync(stack));
      TRY(note_synced(stack, list.layers));
    } else {
      return remove_if_abandoned(stack);
    }
  }
}

std::vector<std::string> folders_to_keep(const CacheSettings& settings) {
  const std::vector<std::string> all = texts_of(settings.folders, without_last_slashes);
  std::vector<std::string> folders;
  for (const std::string& folder : std::set(all.begin(), all.end())) {
    const auto holds_it = [&](const std::string& other) { return folder.starts_with(other + '/'); };
    if (std::ranges::none_of(all, holds_it)) folders.push_back(folder.substr(2));
  }
  return folders;
}

std::int64_t tidy_after_job(const fs::path& state_folder, const fs::path& job_folder,
                            const CacheSettings& settings) {
  const Value report = read_report(job_folder);
  for (const Value& each : report["stacks"].array()) {
    const Stack stack(stacks_folder(state_folder) / each["name"].string());
    std::set<std::string> keys = keys_of_former_folders(stack, folders_to_keep(settings));
    for (const std::string& key : each["outdated"].strings()) {
      keys.insert(from_base64(key).value_or(""));
    }
    const auto tidied = keys.empty() ? tidy(stack) : evict(stack, keys);
    if (!tidied) log_warning("{}", tidied.error().message);
  }
  std::int64_t added = 0;
  for (const Value& cache : report["caches"].array()) {
    added += cache["added_bytes"].integer();
  }
  return added;
}

Array describe_caches(const fs::path& state_folder) {
  std::map<std::string, std::pair<CachePart, Counts>> sums;
  for (const Stack& stack : list_stacks(state_folder)) {
    const StackList list = stack.read().value_or(StackList());
    for (const Layer& layer : list.layers) {
      for (const CachePart& part : layer.parts) {
        sums[part.cache].first.entries += part.entries;
        sums[part.cache].first.size += part.size;
      }
    }
    for (const auto& [cache, counts] : list.counts) {
      sums[cache].second.hits += counts.hits;
      sums[cache].second.added += counts.added;
    }
  }
  Array described;
  for (const auto& [cache, sum] : sums) {
    described.emplace_back(Object{{"name", cache},
                                  {"bytes", sum.first.size.bytes},
                                  {"entries", sum.first.entries},
                                  {"hits", sum.second.hits},
                                  {"added", sum.second.added}});
  }
  return described;
}

}  // namespace gpu_runner::kept
