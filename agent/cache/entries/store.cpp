#include "agent/cache/entries/store.hpp"

#include <algorithm>

#include "agent/cache/entries/arrival.hpp"

namespace gpu_runner::actions_cache {
namespace {

using namespace std::chrono_literals;

// Clients give up on an answer after three minutes.
constexpr auto longest_wait_for_sharing = 2min;

// Nothing for an object that cannot be used. One that is damaged is removed.
Result<std::optional<Label>> label_of(Bucket::Session& session, const Bucket::Item& item) {
  Result<> transfer;
  auto label = read_label(item.name, item.size, [&](std::uint64_t offset, std::string& buffer) {
    return transfer = session.read_at(item.name, offset, buffer);
  });
  TRY(transfer);
  if (label) return std::move(*label);
  if (label.error().kind == ErrorKind::bad_input) {
    tell_operator(
        fmt::format("the cache entry {} in the bucket is damaged and is dropped", item.name));
    std::ignore = session.remove(item.name);
  }
  return std::nullopt;
}

// The entry of this id, or else the newest whose key starts so and whose name starts with `start`.
Result<std::optional<Label>> search(Bucket::Session& session, const EntryId& id,
                                    const std::string& start) {
  TRY_ASSIGN(auto items, session.list(start));
  const std::string exact = id.name();
  std::ranges::sort(items, std::greater(), [&](const Bucket::Item& item) {
    return std::pair(item.name == exact, std::string_view(item.modified));
  });
  for (const auto& item : items) {
    TRY_ASSIGN(auto label, label_of(session, item));
    if (label && id.is_start_of(label->id)) return label;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Hit> EntryStore::find(const std::vector<std::string>& keys,
                                    const std::string& version) {
  Session session;
  for (const auto& scope : scopes_) {
    for (const auto& key : keys) {
      if (auto hit = find_one({scope, version, key}, session)) return hit;
    }
  }
  return std::nullopt;
}

EntryId EntryStore::id_for(std::string key, std::string version) const {
  return {scopes_.front(), std::move(version), std::move(key)};
}

Result<std::shared_ptr<Upload>> EntryStore::begin(const EntryId& id) {
  Session session;
  if (shelf_.find(id) || find_shared(id, Match::exact, session)) return nullptr;
  return Upload::make(shelf_.folder());
}

Result<> EntryStore::commit(const EntryId& id, Fd archive) {
  TRY(append_label(archive, id));
  TRY_ASSIGN(const bool added, shelf_.add(archive, id));
  if (added && bucket_ && !bucket_failed_) share(id, std::move(archive));
  return {};
}

std::optional<Hit> EntryStore::find_one(const EntryId& id, Session& session) {
  if (const auto exact = shelf_.find(id)) return Hit{id, shelf_.serve(*exact)};
  const auto own = shelf_.find_newest(id);
  const auto shared = find_shared(id, Match::newest, session);
  if (shared && (!own || shared->id == id || shared->created > own->label.created)) {
    const auto arrival = std::make_shared<Arrival>(*bucket_, shelf_, *shared);
    return Hit{shared->id,
               {shared->size,
                {{"Content-Type", "application/octet-stream"}},
                std::bind_front(&Arrival::send, arrival)}};
  }
  if (own) return Hit{own->label.id, shelf_.serve(*own)};
  return std::nullopt;
}

std::optional<Label> EntryStore::find_shared(const EntryId& id, Match match, Session& session) {
  if (!bucket_ || bucket_failed_) return std::nullopt;
  if (!session) session.emplace(*bucket_);
  auto found = search(*session, id, match == Match::exact ? id.name() : id.name_start());
  if (found) return std::move(*found);
  bucket_failed_ = true;
  tell_operator("the job went on with this node's caches alone: " + found.error().message);
  return std::nullopt;
}

// Waits, so that the next job of the run finds the entry on whichever node it starts.
void EntryStore::share(const EntryId& id, Fd entry) {
  auto upload = [this, name = id.name(), entry = std::move(entry)] {
    const auto sent = Bucket::Session(*bucket_).upload(name, entry);
    if (!sent) tell_operator("a cache entry stays on this node alone: " + sent.error().message);
  };
  const std::shared_future<void> sent = std::async(std::launch::async, std::move(upload));
  if (sent.wait_for(longest_wait_for_sharing) == std::future_status::ready) return;
  const std::lock_guard held(mutex_);
  sharing_.push_back(sent);
}

}  // namespace gpu_runner::actions_cache
