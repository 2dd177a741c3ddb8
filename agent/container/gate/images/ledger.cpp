#include "agent/container/gate/images/ledger.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "agent/container/gate/images/reference.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

namespace gpu_runner::gate {
namespace {

constexpr int stored_format = 1;

fs::path ledger_folder(const fs::path& state_folder, const Engine& engine) {
  return state_folder / "images" / sha256_hex(engine.socket().string()).substr(0, 16);
}

fs::path beside(fs::path file, const char* extension) {
  return file.replace_extension(extension);
}

Value read_entry(const fs::path& file) {
  return parse_json(read_file(file).value_or("")).value_or(Value());
}

}  // namespace

Result<LedgerEntry> LedgerEntry::open(const fs::path& state_folder, const Engine& engine,
                                      const std::string& name, const StopCheck& gives_up) {
  const fs::path file = ledger_folder(state_folder, engine) / (sha256_hex(name) + ".json");
  TRY(make_folders(file.parent_path(), 0700));
  for (;;) {
    TRY_ASSIGN(auto lock, try_lock_file(beside(file, ".lock")));
    if (lock) {
      LedgerEntry entry(engine, name, file, std::move(*lock));
      TRY(entry.load());
      return entry;
    }
    if (gives_up()) return fail("another job is busy with the image {}", name);
    std::this_thread::sleep_for(Milliseconds(20));
  }
}

Result<> LedgerEntry::load() {
  const Value stored = read_entry(file_);
  if (stored["format"].integer() > stored_format) {
    return fail("{} is from a newer gpu-runner; upgrade, or delete it", file_.string());
  }
  // Of a damaged entry nothing is known, so the image may well be private.
  hidden_ = stored["hidden"].boolean() || (stored.is_null() && path_exists(file_));
  for (const auto& [id, size] : stored["sizes"].object()) {
    sizes_[id] = static_cast<std::uint64_t>(size.integer());
  }
  if (stored["lender"].is_string()) lender_ = stored["lender"].string();
  const auto returned = give_back();
  return returned ? Result<>() : fail("{}", returned.error().message);
}

Result<> LedgerEntry::save() const {
  if (!hidden_ && sizes_.empty() && !lender_) return remove_tree(file_);
  Object sizes;
  for (const auto& [id, size] : sizes_) {
    sizes.set(id, size);
  }
  return replace_file(file_, to_json(Object{{"format", stored_format},
                                            {"name", name_},
                                            {"hidden", hidden_},
                                            {"sizes", sizes},
                                            {"lender", lender_ ? Value(*lender_) : Value()}}));
}

Answer<Value> LedgerEntry::inspect() const {
  auto image = engine_->call("GET", fmt::format("/images/{}/json", name_));
  if (!image) return image.error().status == 404 ? Value() : image;
  // The engine also answers to a name that merely looks like an id.
  const auto is_this = [&](const std::string& tag) {
    return parse_reference(tag).value_or(Reference()).full() == name_;
  };
  const bool is_digest = name_.find('@') != std::string::npos;
  return is_digest || std::ranges::any_of((*image)["RepoTags"].strings(), is_this) ? image
                                                                                   : Value();
}

Result<> LedgerEntry::set_hidden(bool hidden) {
  return std::exchange(hidden_, hidden) == hidden ? Result<>() : save();
}

Result<> LedgerEntry::note_pull(const Value& image) {
  const auto size = static_cast<std::uint64_t>(image["Size"].integer());
  return sizes_.emplace(image["Id"].string(), size).second ? save() : Result<>();
}

Result<Fd> LedgerEntry::use() const {
  TRY_ASSIGN(Fd use, open_file(beside(file_, ".use"), O_RDONLY | O_CREAT));
  if (::flock(use.get(), LOCK_SH) != 0) return fail_errno("cannot lock the image {}", name_);
  ::futimens(use.get(), nullptr);
  return use;
}

Answer<> LedgerEntry::tag(const std::string& image_id) const {
  const auto colon = name_.rfind(':');
  const Query query{{"repo", name_.substr(0, colon)}, {"tag", name_.substr(colon + 1)}};
  TRY(engine_->call("POST", with_query(fmt::format("/images/{}/tag", image_id), query)));
  return {};
}

Answer<> LedgerEntry::borrow(const std::string& image_id) {
  TRY_ASSIGN(const Value present, inspect());
  if (present["Id"].string() == image_id) return {};
  lender_ = present["Id"].string();
  TRY(save());
  return tag(image_id);
}

Answer<> LedgerEntry::give_back() {
  if (!lender_) return {};
  TRY_ASSIGN(const Value present, inspect());
  if (!present.is_null() && present["Id"].string() != *lender_) {
    TRY(engine_->call("DELETE", fmt::format("/images/{}?force=1&noprune=1", name_)));
  }
  // This fails if somebody has removed that image meanwhile.
  if (!lender_->empty()) std::ignore = tag(*lender_);
  lender_.reset();
  TRY(save());
  return {};
}

// Never by force, so an image stays that has a container or, from somebody else, another name.
bool LedgerEntry::remove_image(const std::string& id, const std::string& present) const {
  if (id == present) return engine_->call("DELETE", "/images/" + name_).has_value();
  const auto image = engine_->call("GET", fmt::format("/images/{}/json", id));
  if (!image) return image.error().status == 404;
  return !(*image)["RepoTags"].array().empty() || engine_->call("DELETE", "/images/" + id);
}

std::uint64_t LedgerEntry::prune(Prune what) {
  const auto unused = try_lock_file(beside(file_, ".use")).value_or(std::nullopt);
  const bool has_work = sizes_.size() > (what == Prune::all ? 0 : 1);
  if (const auto present = unused && has_work ? inspect() : deny(409, "in use")) {
    const std::string id = (*present)["Id"].string();
    std::erase_if(sizes_, [&](const auto& image) {
      return (what == Prune::all || image.first != id) && remove_image(image.first, id);
    });
    if (inspect().value_or(true).is_null()) hidden_ = false;
    std::ignore = save();
  }
  std::uint64_t left = 0;
  for (const auto& [id, size] : sizes_) {
    left += size;
  }
  return left;
}

void prune_images(const fs::path& state_folder, const Engine& engine, std::uint64_t budget) {
  const fs::path folder = ledger_folder(state_folder, engine);
  std::multimap<fs::file_time_type, std::string, std::greater<>> newest_first;
  for (const auto& file : list_folder(folder)) {
    if (!file.ends_with(".json")) continue;
    std::error_code ignored;
    newest_first.emplace(fs::last_write_time(beside(folder / file, ".use"), ignored),
                         read_entry(folder / file)["name"].string());
  }
  std::uint64_t used = 0;
  for (const auto& [time, name] : newest_first) {
    auto entry = LedgerEntry::open(state_folder, engine, name, [] { return true; });
    if (!entry) continue;
    used += entry->prune(LedgerEntry::Prune::superseded);
    if (used > budget) std::ignore = entry->prune(LedgerEntry::Prune::all);
  }
}

}  // namespace gpu_runner::gate
