#include "agent/services/cache/entries/store.hpp"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "agent/services/cache/files/upload.hpp"

namespace gpu_runner::actions_cache {
namespace {

// An entry on its way from the bucket to the node's disk, which the job reads as it comes.

class Arrival {
 public:
  // Nothing is fetched before the first send(), since a job may only be looking.
  Arrival(Bucket bucket, DiskCache disk, Label label)
      : bucket_(std::move(bucket)), disk_(std::move(disk)), entry_{std::move(label)} {}

  // As Content::send.
  [[nodiscard]] Result<> send(int socket, std::uint64_t offset, std::uint64_t count);

 private:
  [[nodiscard]] Result<> start();
  [[nodiscard]] Result<> fetch(const std::stop_token& stop);
  [[nodiscard]] Result<> wait_for(std::uint64_t size);

  Bucket bucket_;
  DiskCache disk_;
  Entry entry_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t arrived_ = 0;
  bool ended_ = false;
  // Last, so that it has ended before the rest is destroyed.
  std::jthread fetching_;
};

Result<> Arrival::send(int socket, std::uint64_t offset, std::uint64_t count) {
  TRY(start());
  TRY_ASSIGN(const bool intact,
             send_checked(entry_, socket, offset, count,
                          [this](std::uint64_t size) { return wait_for(size); }));
  if (intact) return {};
  const std::string name = entry_.label.id.name();
  tell_operator(fmt::format("the cache entry {} in the bucket is damaged and is dropped", name));
  std::ignore = Bucket::Session(bucket_).remove(name);
  return fail("the entry is damaged");
}

Result<> Arrival::start() {
  const std::lock_guard held(mutex_);
  if (entry_.file) return {};
  TRY_ASSIGN(Fd draft, make_draft(disk_.folder()));
  entry_.file = std::make_shared<Fd>(std::move(draft));
  fetching_ = std::jthread([this](const std::stop_token& stop) {
    const auto fetched = fetch(stop);
    if (!fetched && !stop.stop_requested()) {
      tell_operator("cannot fetch a cache entry: " + fetched.error().message);
    }
    const std::lock_guard ending(mutex_);
    ended_ = true;
    arrived_ = fetched ? entry_.label.size : arrived_;
    changed_.notify_all();
  });
  return {};
}

// The last byte is held back until the entry is on the disk cache, so a job that ends right after
// its download does not lose it. The disk cache checks its entries whenever it serves them.
Result<> Arrival::fetch(const std::stop_token& stop) {
  const std::uint64_t held_back = std::max<std::uint64_t>(entry_.label.size, 1) - 1;
  std::uint64_t written = 0;
  const auto store = [&](std::string_view piece) -> Result<> {
    if (stop.stop_requested()) return fail("the job has ended");
    TRY(write_at(*entry_.file, written, piece));
    written += piece.size();
    const std::lock_guard held(mutex_);
    const bool another_block = written / block_size > arrived_ / block_size;
    arrived_ = std::min(written, held_back);
    if (another_block) changed_.notify_all();
    return {};
  };
  TRY(Bucket::Session(bucket_).download(entry_.label.id.name(), store));
  TRY(disk_.add(*entry_.file, entry_.label.id));
  return {};
}

Result<> Arrival::wait_for(std::uint64_t size) {
  std::unique_lock held(mutex_);
  changed_.wait(held, [&] { return ended_ || arrived_ >= size; });
  if (arrived_ >= size) return {};
  return fail("the entry did not arrive");
}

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
  Sessions sessions;
  for (const auto& scope : scopes_) {
    for (const auto& key : keys) {
      if (auto hit = find_one({scope, version, key}, sessions)) return hit;
    }
  }
  return std::nullopt;
}

EntryId EntryStore::id_for(std::string key, std::string version) const {
  return {scopes_.front(), std::move(version), std::move(key)};
}

Result<std::shared_ptr<Upload>> EntryStore::begin(const EntryId& id) {
  Sessions sessions;
  if (disk_.find(id) || find_shared(id, Match::exact, sessions)) return nullptr;
  return Upload::make(disk_.folder());
}

Result<> EntryStore::commit(const EntryId& id, Fd archive) {
  TRY(append_label(archive, id));
  TRY_ASSIGN(const bool added, disk_.add(archive, id));
  if (added && !buckets_.empty() && !bucket_failed_) share(id, std::move(archive));
  return {};
}

std::optional<Hit> EntryStore::find_one(const EntryId& id, Sessions& sessions) {
  if (const auto exact = disk_.find(id)) return Hit{id, disk_.serve(*exact)};
  const auto own = disk_.find_newest(id);
  const auto shared = find_shared(id, Match::newest, sessions);
  if (shared && (!own || shared->label.id == id || shared->label.created > own->label.created)) {
    const auto arrival = std::make_shared<Arrival>(*shared->bucket, disk_, shared->label);
    return Hit{shared->label.id,
               {shared->label.size,
                {{"Content-Type", "application/octet-stream"}},
                std::bind_front(&Arrival::send, arrival)}};
  }
  if (own) return Hit{own->label.id, disk_.serve(*own)};
  return std::nullopt;
}

std::optional<EntryStore::Shared> EntryStore::find_shared(const EntryId& id, Match match,
                                                          Sessions& sessions) {
  std::optional<Shared> best;
  for (const Bucket& bucket : buckets_) {
    if (bucket_failed_ || (best && best->label.id == id)) break;
    auto& session = sessions.try_emplace(&bucket, bucket).first->second;
    const auto found = search(session, id, match == Match::exact ? id.name() : id.name_start());
    if (!found) {
      bucket_failed_ = true;
      tell_operator("the job went on with this node's caches alone: " + found.error().message);
    } else if (const auto& label = *found;
               label && (!best || label->id == id || label->created > best->label.created)) {
      best = Shared{&bucket, *label};
    }
  }
  return best;
}

// Waits, so that the next job of the run finds the entry on whichever node it starts.
void EntryStore::share(const EntryId& id, Fd entry) {
  auto upload = [this, name = id.name(), entry = std::move(entry)] {
    const auto sent = Bucket::Session(buckets_.front()).upload(name, entry);
    if (!sent) tell_operator("a cache entry stays on this node alone: " + sent.error().message);
  };
  const std::shared_future<void> sent = std::async(std::launch::async, std::move(upload));
  if (sent.wait_for(longest_wait_for_sharing) == std::future_status::ready) return;
  const std::lock_guard held(mutex_);
  sharing_.push_back(sent);
}

}  // namespace gpu_runner::actions_cache
