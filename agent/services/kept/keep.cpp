#include "agent/services/kept/keep.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "agent/common/kept/stack.hpp"
#include "agent/common/system/parallel.hpp"
#include "agent/services/kept/rules.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

namespace gpu_runner::kept {
namespace {

struct Candidate {
  Entry entry;
  const Written* source = nullptr;
  // None for a folder of the operator's.
  const Rule* rule = nullptr;
  std::vector<FileSource> files;
  DiskAmount size;
};

// Each name directly in `folder` is an entry, as nothing tells which files belong together.
void find_in_folder(const Written& source, const std::string& cache, const std::string& folder,
                    std::vector<Candidate>& found) {
  std::string pattern;
  for (const char letter : folder) {
    pattern += letter == '/' ? "/" : std::string{'\\', letter};
  }
  for (std::string& key : source.find(folder.empty() ? "*" : pattern + "/*")) {
    found.push_back({{cache, std::move(key), Entry::Kind::growing}, &source});
  }
}

std::vector<Candidate> find_in_home(const Written& home, const KeptSpec& spec, Ending ending) {
  std::vector<Candidate> found;
  const auto is_operators = [&](const std::string& key) {
    const auto holds = [&](const std::string& folder) { return key.starts_with(folder + '/'); };
    return std::ranges::any_of(spec.folders, holds);
  };
  for (const Rule& rule : tool_rules()) {
    if (ending > rule.worst_ending) continue;
    std::vector<std::string> keys = home.find(rule.pattern);
    std::erase_if(keys, is_operators);
    if (rule.sound_among != nullptr) keys = rule.sound_among(home, std::move(keys), ending);
    for (std::string& key : keys) {
      found.push_back({{std::string(rule.cache), std::move(key), rule.kind}, &home, &rule});
    }
  }
  for (const std::string& folder : spec.folders) {
    if (ending == Ending::succeeded) find_in_folder(home, cache_of_folder(folder), folder, found);
  }
  return found;
}

bool is_folder_or_link(const Written& source, const std::string& path) {
  const auto status = source.status(path);
  return status && (S_ISDIR(status->st_mode) || S_ISLNK(status->st_mode));
}

// Tools pass the mode of a cached file on, and this job's umask or chmod is no other job's.
void give_usual_mode(const Fd& file, const struct stat& status) {
  const mode_t usual = (status.st_mode & S_IXUSR) != 0 ? 0755 : 0644;
  if ((status.st_mode & ALLPERMS) != usual) ::fchmod(file.get(), usual);
}

// Reads its files, and leaves it without any if it is not whole.
void gather(Candidate& candidate) {
  const Written& source = *candidate.source;
  const std::string& key = candidate.entry.key;
  std::vector<FileSource> files;
  if (candidate.rule != nullptr) {
    files = candidate.rule->files_of(source, key);
    if (!files.empty()) candidate.entry.key = files.front().path;
  } else {
    for (const std::string& path : source.files_at(key, Written::EmptyFolders::listed)) {
      files.push_back({path, path});
    }
  }
  const auto is_missing = [&](const FileSource& file) {
    struct stat status{};
    const Fd opened = file.link.empty() ? source.open(file.from) : Fd();
    const bool is_there = !file.link.empty() || ::fstat(opened.get(), &status) == 0 ||
                          (candidate.rule == nullptr && is_folder_or_link(source, file.from));
    if (is_there) candidate.size += {status.st_size, 1};
    if (candidate.rule != nullptr && S_ISREG(status.st_mode)) give_usual_mode(opened, status);
    return !is_there;
  };
  if (std::erase_if(files, is_missing) == 0 || candidate.rule == nullptr) {
    candidate.files = std::move(files);
  }
}

class Keeper {
 public:
  Keeper(const KeptSpec& spec, const KeepTask& task) : spec_(spec), task_(task), room_(spec.most) {}

  void note_uses_of(const Stack& stack) {
    const auto held = stack.hold_listed();
    std::map<std::string, std::int64_t> hits;
    for (const Layer& layer : stack.read().value_or(StackList()).layers) {
      const auto counts = note_uses(stack.folder() / layer.name, layer, task_.opened);
      for (std::size_t part = 0; part < counts.size(); ++part) {
        if (counts[part] > 0) hits[layer.parts[part].cache] += counts[part];
      }
    }
    if (hits.empty()) return;
    for (const auto& [cache, count] : hits) {
      sums_[cache].counts.hits += count;
    }
    std::ignore = stack.change([&](StackList& list) {
      for (const auto& [cache, count] : hits) {
        list.counts[cache].hits += count;
      }
    });
  }

  void add_from(const KeepTask::Place& place) {
    std::vector<Written> sources;
    std::vector<Candidate> found;
    sources.reserve(place.written.size());
    for (const Fd& folder : place.written) {
      const Written& source = sources.emplace_back(folder.get());
      if (place.volume.empty()) {
        std::ranges::move(find_in_home(source, spec_, task_.ending), std::back_inserter(found));
      } else if (task_.ending == Ending::succeeded) {
        find_in_folder(source, "volume:" + place.volume, "", found);
      }
    }
    drop_unfit(found, place);
    std::ignore = for_each_at_once(found.size(), useful_threads(), [&](std::size_t index) {
      gather(found[index]);
      return Result<>();
    });
    std::erase_if(found, [](const Candidate& each) { return each.files.empty(); });
    if (found.empty()) return;
    std::ranges::sort(found, {}, [](const Candidate& each) {
      return std::tie(each.entry.cache, each.entry.key, each.source);
    });
    const auto added = add_layer(Stack(path_of(place.stacks.front())), found, place.bases);
    if (!added) warn("Nothing was added to the kept caches: " + added.error().message);
  }

  [[nodiscard]] Value report() const {
    Array caches;
    for (const auto& [name, sum] : sums_) {
      caches.emplace_back(Object{{"name", name},
                                 {"hits", sum.counts.hits},
                                 {"added", sum.counts.added},
                                 {"added_bytes", sum.added_bytes}});
    }
    return Object{{"caches", std::move(caches)}, {"warnings", warnings_}};
  }

 private:
  struct Sum {
    Counts counts;
    std::int64_t added_bytes = 0;
  };

  // Other jobs and the node have changed the stacks while this job ran.
  static void drop_unfit(std::vector<Candidate>& found, const KeepTask::Place& place) {
    std::vector<HeldLayer> layers;
    for (const Fd& stack : place.stacks) {
      std::ranges::move(Stack(path_of(stack)).hold_listed(), std::back_inserter(layers));
    }
    std::erase_if(found, [&](const Candidate& each) {
      const auto has_it = [&](const HeldLayer& layer) {
        return Written(layer.lock.get()).status("files/" + each.entry.key).has_value();
      };
      const auto had_it = [&](const Fd& files) {
        return Written(files.get()).status(each.entry.key).has_value();
      };
      // That saves reading a model.
      if (each.entry.kind == Entry::Kind::by_content) return std::ranges::any_of(layers, has_it);
      // More files for an entry that was evicted would be half of one.
      return each.rule == nullptr && (place.rearranged.contains(each.entry.key) ||
                                      (std::ranges::any_of(place.first_layers, had_it) &&
                                       std::ranges::none_of(layers, has_it)));
    });
  }

  Result<> add_layer(const Stack& stack, const std::vector<Candidate>& found, const Bases& bases) {
    TRY_ASSIGN(const HeldLayer draft, stack.make_layer());
    TRY_ASSIGN(LayerWriter writer,
               LayerWriter::start(stack.folder() / draft.name, {::geteuid(), ::getegid()}));
    std::set<std::string_view> keys;
    std::map<const Written*, FolderCursor> cursors;
    for (const Candidate& each : found) {
      // The job's home and its container's may both have it.
      if (!keys.insert(each.entry.key).second || !take_room(each.size)) continue;
      Entry entry = each.entry;
      entry.last_use = std::time(nullptr);
      FolderCursor& cursor = cursors.try_emplace(each.source, each.source->top()).first->second;
      const auto added = writer.add(std::move(entry), each.files, cursor);
      if (!added) warn("Some entries were not kept: " + added.error().message);
    }
    Layer layer = writer.layer();
    if (layer.parts.empty()) return {};
    TRY(writer.finish());
    layer.unsynced_in = boot_id();
    TRY(stack.change([&](StackList& list) {
      list.layers.insert(list.layers.begin(), layer);
      for (const auto& [path, base] : bases) {
        if (keys.contains(base.key)) list.bases.emplace(path, base);
      }
      for (const CachePart& part : layer.parts) {
        list.counts[part.cache].added += part.entries;
      }
    }));
    for (const CachePart& part : layer.parts) {
      sums_[part.cache].counts.added += part.entries;
      sums_[part.cache].added_bytes += part.size.bytes;
    }
    return {};
  }

  bool take_room(const DiskAmount& size) {
    if (size.bytes <= room_.bytes && size.inodes <= room_.inodes) {
      room_ -= size;
      return true;
    }
    warn(fmt::format(
        "Some entries were not kept, because this job may add only {} and {} to the node's caches. "
        "A larger disk.budget allows more",
        describe_size(spec_.most.bytes), counted(spec_.most.inodes, "file")));
    return false;
  }

  void warn(std::string text) {
    constexpr std::size_t most_warnings = 5;
    if (warnings_.size() < most_warnings && std::ranges::count(warnings_, text) == 0) {
      warnings_.push_back(std::move(text));
    }
  }

  const KeptSpec& spec_;
  const KeepTask& task_;
  DiskAmount room_;
  std::map<std::string, Sum> sums_;
  std::vector<std::string> warnings_;
};

}  // namespace

Value keep(const KeptSpec& spec, const KeepTask& task) {
  Keeper keeper(spec, task);
  for (const KeepTask::Place& place : task.places) {
    for (const Fd& stack : place.stacks) {
      if (!task.opened.empty()) keeper.note_uses_of(Stack(path_of(stack)));
    }
    if (!place.written.empty()) keeper.add_from(place);
  }
  return keeper.report();
}

}  // namespace gpu_runner::kept
