#include "agent/services/cache/entries/arrival.hpp"

#include <algorithm>

#include "agent/services/cache/files/draft.hpp"

namespace gpu_runner::actions_cache {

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

}  // namespace gpu_runner::actions_cache
