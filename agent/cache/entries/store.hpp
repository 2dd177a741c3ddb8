// The cache as one job may use it: the node's entries, and behind them those of a bucket.
#pragma once

#include <atomic>
#include <future>
#include <list>
#include <mutex>
#include <optional>

#include "agent/cache/entries/shelf.hpp"
#include "agent/cache/s3/bucket.hpp"

namespace gpu_runner::actions_cache {

struct Hit {
  EntryId id;
  Content content;
};

// For several threads. Its destruction waits for what is on its way to the bucket.
class EntryStore {
 public:
  // `scopes` are as scopes_of() gives them.
  EntryStore(Shelf shelf, std::optional<Bucket> bucket, std::vector<std::string> scopes)
      : shelf_(std::move(shelf)), bucket_(std::move(bucket)), scopes_(std::move(scopes)) {}

  // In each scope, for each key: that key, or else the newest that starts with it.
  [[nodiscard]] std::optional<Hit> find(const std::vector<std::string>& keys,
                                        const std::string& version);

  // Of what this job would write.
  [[nodiscard]] EntryId id_for(std::string key, std::string version) const;
  // Null if there is such an entry already: entries never change.
  [[nodiscard]] Result<std::shared_ptr<Upload>> begin(const EntryId& id);
  // Of two jobs that save one entry at once, both succeed and the first is kept.
  [[nodiscard]] Result<> commit(const EntryId& id, Fd archive);

 private:
  enum class Match { exact, newest };
  // Opened by its first use.
  using Session = std::optional<Bucket::Session>;

  [[nodiscard]] std::optional<Hit> find_one(const EntryId& id, Session& session);
  [[nodiscard]] std::optional<Label> find_shared(const EntryId& id, Match match, Session& session);
  void share(const EntryId& id, Fd entry);

  Shelf shelf_;
  std::optional<Bucket> bucket_;
  std::vector<std::string> scopes_;
  // After a failure it is left alone, or each lookup of the job would wait for it again.
  std::atomic<bool> bucket_failed_ = false;
  std::mutex mutex_;
  std::list<std::shared_future<void>> sharing_;
};

}  // namespace gpu_runner::actions_cache
