// The cache as one job may use it: the node's entries, and behind them those of a bucket.
#pragma once

#include <atomic>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "agent/services/cache/entries/disk_cache.hpp"
#include "agent/services/cache/s3/bucket.hpp"

namespace gpu_runner::actions_cache {

struct Hit {
  EntryId id;
  Content content;
};

// For several threads. Its destruction waits for what is on its way to the bucket.
class EntryStore {
 public:
  // `buckets` are searched in their order, and only the first is written to. `scopes` are as
  // scopes_of() gives them.
  EntryStore(DiskCache disk, std::vector<Bucket> buckets, std::vector<std::string> scopes)
      : disk_(std::move(disk)), buckets_(std::move(buckets)), scopes_(std::move(scopes)) {}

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
  // Each is opened by its first use.
  using Sessions = std::map<const Bucket*, Bucket::Session>;
  struct Shared {
    const Bucket* bucket;
    Label label;
  };

  [[nodiscard]] std::optional<Hit> find_one(const EntryId& id, Sessions& sessions);
  [[nodiscard]] std::optional<Shared> find_shared(const EntryId& id, Match match,
                                                  Sessions& sessions);
  void share(const EntryId& id, Fd entry);

  DiskCache disk_;
  std::vector<Bucket> buckets_;
  std::vector<std::string> scopes_;
  // After a failure it is left alone, or each lookup of the job would wait for it again.
  std::atomic<bool> bucket_failed_ = false;
  std::mutex mutex_;
  std::list<std::shared_future<void>> sharing_;
};

}  // namespace gpu_runner::actions_cache
