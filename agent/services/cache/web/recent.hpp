// A table for several threads that forgets its oldest rows, so that a job cannot fill the memory.
#pragma once

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace gpu_runner::actions_cache {

template <typename Item>
class Recent {
 public:
  void put(std::string name, Item item) {
    const std::lock_guard held(mutex_);
    rows_.remove_if([&](const Row& row) { return row.first == name; });
    rows_.emplace_front(std::move(name), std::move(item));
    if (rows_.size() > most_rows) rows_.pop_back();
  }

  [[nodiscard]] std::optional<Item> find(const std::string& name) {
    const std::lock_guard held(mutex_);
    const auto found = std::ranges::find(rows_, name, &Row::first);
    if (found == rows_.end()) return std::nullopt;
    rows_.splice(rows_.begin(), rows_, found);
    return found->second;
  }

  void erase(const std::string& name) {
    const std::lock_guard held(mutex_);
    rows_.remove_if([&](const Row& row) { return row.first == name; });
  }

 private:
  using Row = std::pair<std::string, Item>;
  static constexpr std::size_t most_rows = 512;

  std::mutex mutex_;
  // The most recently used comes first.
  std::list<Row> rows_;
};

}  // namespace gpu_runner::actions_cache
