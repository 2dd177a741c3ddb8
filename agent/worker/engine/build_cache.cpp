#include "agent/worker/engine/build_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "agent/engine/build_layout.hpp"
#include "protocol/value/json.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "support/walk.hpp"

namespace gpu_runner::engine {
namespace {

// Of the images that the classic builder or Podman has made, with all their steps.
constexpr std::size_t most_kept_images = 16;

// Each layer has a link in `l`, and its upper ones name that.
bool is_whole(const fs::path& layers) {
  const auto is_there = [&](const std::string& link) { return is_folder(layers / link); };
  const auto is_usable = [&](const std::string& id) {
    return id == "l" || (is_there("l/" + text_of(layers / id / "link")) &&
                         std::ranges::all_of(split(text_of(layers / id / "lower"), ':'), is_there));
  };
  const auto has_layer = [&](const std::string& link) { return is_there("l/" + link); };
  return is_there("l") && std::ranges::all_of(list_folder(layers), is_usable) &&
         std::ranges::all_of(list_folder(layers / "l"), has_layer);
}

// Adds a cache to the folder of a stopped engine, and can take that back.
class Merge {
 public:
  Result<> run(const fs::path& cache, const fs::path& folder, Kind kind) {
    if (!is_whole(cache / layout_of(kind).layers)) return fail("a layer is missing");
    for (const char* list : {podman_layers, podman_images}) {
      if (kind == Kind::podman) TRY(unite(cache / list, folder / list));
    }
    // The engine has made these anew, and built nothing yet.
    for (const char* replaced : {"data/buildkit", "data/engine-id"}) {
      TRY(remove_tree(folder / replaced));
    }
    return move_missing(cache, folder);
  }

  Result<> undo() const {
    for (const auto& path : added_) {
      TRY(remove_tree(path));
    }
    for (const auto& [file, entries] : lists_) {
      TRY(write_file(file, to_json(entries), 0600));
    }
    return {};
  }

 private:
  Result<> unite(const fs::path& from, const fs::path& to) {
    TRY_ASSIGN(const Array arriving, read_list(from));
    TRY_ASSIGN(Array all, read_list(to));
    if (!path_exists(to)) return {};
    lists_[to] = all;
    for (const Value& entry : arriving) {
      const auto is_same = [&](const Value& own) {
        return own["id"].string() == entry["id"].string();
      };
      if (std::ranges::none_of(lists_[to], is_same)) all.push_back(entry);
    }
    return write_file(to, to_json(all), 0600);
  }

  Result<> move_missing(const fs::path& from, const fs::path& to) {
    if (type_of(to) == fs::file_type::not_found) {
      if (!move_path(from, to)) return fail_errno("cannot move {}", from.string());
      added_.push_back(to);
    } else if (type_of(from) == fs::file_type::directory && type_of(to) == type_of(from)) {
      for (const auto& name : list_folder(from)) {
        TRY(move_missing(from / name, to / name));
      }
    }
    return {};
  }

  std::vector<fs::path> added_;
  std::map<fs::path, Array> lists_;
};

Result<> copy_tree(const fs::path& from, const fs::path& to) {
  // A job that fits its disk on a fresh machine should fit here.
  const DiskAmount size = tree_size(from);
  for (const DiskUnit unit : disk_units) {
    if (size.*unit > room_of(to.parent_path()).free.*unit / 4) return fail("it is too large");
  }
  const Command command{{"cp", "-aT", from, to}, {{"PATH", "/usr/bin:/bin"}}};
  TRY_ASSIGN(const auto output, run_program(command, std::chrono::hours(1)));
  return output.status == 0 ? Result<>() : fail("{}", output.err);
}

// The engine knows which layers nothing else needs. An image without a parent is one that was
// pulled or loaded, or BuildKit's, which holds its layers by itself.
void remove_needless_images(const container::Client& client, const std::set<std::string>& arrived) {
  const auto listed = client.get("/images/json?filters=%7B%22dangling%22:%5B%22true%22%5D%7D");
  Array images = listed.value_or(Value()).array();
  std::ranges::sort(images, std::greater(),
                    [](const Value& one) { return one["Created"].number(); });
  std::size_t kept = 0;
  for (const Value& image : images) {
    const std::string id = replace_all(image["Id"].string(), "sha256:", "");
    if (!arrived.contains(id)) continue;
    if (!image["ParentId"].string().empty() && ++kept <= most_kept_images) continue;
    std::ignore = client.call({.method = "DELETE", .target = "/images/" + id});
  }
}

}  // namespace

bool take_build_cache(JobEngine& engine, CacheChoice choice) {
  const fs::path folder = JobEngine::data().parent_path();
  const fs::path cache = folder / cache_in_transit;
  const fs::path images = layout_of(engine.kind()).images;
  std::optional<Merge> merge;
  std::set<std::string> arrived;
  const auto merged = engine.while_stopped([&]() -> Result<> {
    TRY_ASSIGN(const Fd line, engine.ask_root(RootRequest::build_cache));
    auto delivery = CacheDelivery::moved;
    if (::write(line.get(), &choice, 1) != 1 || ::read(line.get(), &delivery, 1) != 1) return {};
    merge.emplace();
    if (delivery == CacheDelivery::shown) {
      TRY(copy_tree(fs::path(engine_place) / cache_in_transit, cache));
    }
    for (const auto& id : list_folder(cache / images)) {
      if (!path_exists(folder / images / id)) arrived.insert(id);
    }
    return merge->run(cache, folder, engine.kind());
  });
  if (!merge) return false;
  std::ignore = remove_tree(cache);
  if (const auto use = merged ? engine.use() : Failure(merged.error())) {
    remove_needless_images(**use, arrived);
  } else {
    std::ignore = engine.while_stopped([&] { return merge->undo(); });
  }
  return true;
}

}  // namespace gpu_runner::engine
