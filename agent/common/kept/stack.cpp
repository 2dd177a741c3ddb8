#include "agent/common/kept/stack.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/host.hpp"

namespace gpu_runner::kept {
namespace {

constexpr int list_format = 1;
constexpr const char* list_file = "stack.json";
constexpr std::size_t name_bytes = 5;

// It becomes a path, and an option of a mount.
bool is_layer_name(const std::string& name) {
  return name.size() == 2 * name_bytes &&
         name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

Result<Fd> lock_folder(const fs::path& folder, int how) {
  TRY_ASSIGN(Fd lock, open_file(folder, O_RDONLY | O_DIRECTORY));
  if (TEMP_FAILURE_RETRY(::flock(lock.get(), how)) == 0) return lock;
  return fail_errno("cannot lock {}", folder.string());
}

Value list_document(const StackList& list) {
  Array layers;
  for (const Layer& layer : list.layers) {
    Array parts;
    for (const CachePart& part : layer.parts) {
      parts.emplace_back(Object{{"cache", part.cache},
                                {"entries", part.entries},
                                {"bytes", part.size.bytes},
                                {"files", part.size.inodes}});
    }
    layers.emplace_back(Object{
        {"name", layer.name}, {"unsynced_in", layer.unsynced_in}, {"parts", std::move(parts)}});
  }
  Object counts(KeyCase::exact);
  for (const auto& [cache, each] : list.counts) {
    counts.set(cache, Object{{"hits", each.hits}, {"added", each.added}});
  }
  // A job's names need not be UTF-8.
  Array bases;
  for (const auto& [path, base] : list.bases) {
    bases.emplace_back(
        Object{{"path", to_base64(path)}, {"key", to_base64(base.key)}, {"birth", base.birth}});
  }
  return Object{{"format", list_format},
                {"layers", std::move(layers)},
                {"counts", std::move(counts)},
                {"bases", std::move(bases)}};
}

}  // namespace

bool is_former_folder(const std::string& cache, const std::vector<std::string>& folders) {
  return cache.starts_with(cache_of_folder("")) &&
         std::ranges::count(folders, cache, cache_of_folder) == 0;
}

bool has_former_folder(const StackList& list, const std::vector<std::string>& folders) {
  const auto is_former = [&](const CachePart& part) {
    return is_former_folder(part.cache, folders);
  };
  return std::ranges::any_of(
      list.layers, [&](const Layer& layer) { return std::ranges::any_of(layer.parts, is_former); });
}

Result<StackList> Stack::read() const {
  const std::string text = read_file(folder_ / list_file).value_or("");
  const Value stored = parse_json(text, KeyCase::exact).value_or(Value());
  if (stored["format"].integer() > list_format) {
    return fail("{} is of a newer release; upgrade gpu-runner, or delete it", folder_.string());
  }
  StackList list;
  for (const Value& each : stored["layers"].array()) {
    Layer layer{each["name"].string(), each["unsynced_in"].string()};
    if (!is_layer_name(layer.name)) continue;
    if (!layer.unsynced_in.empty() && layer.unsynced_in != boot_id()) continue;
    for (const Value& part : each["parts"].array()) {
      layer.parts.push_back({part["cache"].string(),
                             part["entries"].integer(),
                             {part["bytes"].integer(), part["files"].integer()}});
    }
    list.layers.push_back(std::move(layer));
  }
  for (const auto& [cache, each] : stored["counts"].object()) {
    list.counts[cache] = {each["hits"].integer(), each["added"].integer()};
  }
  for (const Value& each : stored["bases"].array()) {
    const auto name = [&](const char* field) {
      return from_base64(each[field].string()).value_or("");
    };
    list.bases[name("path")] = {name("key"), each["birth"].integer()};
  }
  return list;
}

Result<> Stack::change(const std::function<void(StackList&)>& edit) const {
  TRY_ASSIGN(const Fd turn, lock());
  TRY_ASSIGN(StackList list, read());
  edit(list);
  // It may be left from another user.
  const fs::path draft = folder_ / "stack.draft";
  ::unlink(draft.c_str());
  auto written = replace_unsynced(folder_ / list_file, draft, to_json(list_document(list)), 0644);
  // So that a full disk can be emptied.
  if (!written && list.layers.empty() && ::unlink((folder_ / list_file).c_str()) == 0) return {};
  return written;
}

std::vector<HeldLayer> Stack::hold_listed() const {
  const auto turn = lock();
  std::vector<HeldLayer> held;
  if (!turn) return held;
  for (const Layer& layer : read().value_or(StackList()).layers) {
    auto hold = lock_folder(folder_ / layer.name, LOCK_SH);
    if (hold) held.push_back({layer.name, std::move(*hold)});
  }
  return held;
}

Result<HeldLayer> Stack::make_layer() const {
  TRY_ASSIGN(const Fd turn, lock());
  TRY(read());
  HeldLayer made{random_hex(name_bytes)};
  TRY(make_folders(folder_ / made.name));
  TRY_ASSIGN(made.lock, lock_folder(folder_ / made.name, LOCK_SH));
  return made;
}

bool Stack::is_held() const {
  const auto turn = lock();
  return std::ranges::any_of(read().value_or(StackList()).layers, [&](const Layer& layer) {
    return is_folder(folder_ / layer.name) && !lock_folder(folder_ / layer.name, LOCK_EX | LOCK_NB);
  });
}

Result<> Stack::remove_unlisted() const {
  std::vector<HeldLayer> unused;
  {
    TRY_ASSIGN(const Fd turn, lock());
    TRY_ASSIGN(const StackList list, read());
    for (const std::string& name : list_folder(folder_)) {
      if (!is_layer_name(name) || std::ranges::count(list.layers, name, &Layer::name) > 0) continue;
      auto alone = lock_folder(folder_ / name, LOCK_EX | LOCK_NB);
      if (alone) unused.push_back({name, std::move(*alone)});
    }
  }
  for (const HeldLayer& layer : unused) {
    TRY(remove_tree(folder_ / layer.name));
  }
  return {};
}

// Nobody has it for longer than it takes to read and write the list.
Result<Fd> Stack::lock() const {
  return lock_folder(folder_, LOCK_EX);
}

}  // namespace gpu_runner::kept
