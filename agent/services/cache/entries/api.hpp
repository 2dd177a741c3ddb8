// The two protocols of actions/cache: REST, and Twirp with blobs.
#pragma once

#include <atomic>
#include <functional>

#include "agent/services/cache/entries/store.hpp"
#include "agent/services/cache/web/blobs.hpp"

namespace gpu_runner::actions_cache {

class CacheApi {
 public:
  // `mode` is the forge's ACTIONS_CACHE_MODE, which older clients do not know.
  CacheApi(EntryStore& store, Blobs& blobs, const std::string& mode,
           std::function<void(bool hit)> on_lookup);

  [[nodiscard]] Answer answer_v1(Call& call);
  [[nodiscard]] Answer answer_v2(Call& call);

 private:
  struct Pending {
    EntryId id;
    std::shared_ptr<Upload> upload;
  };

  [[nodiscard]] Result<std::optional<Hit>> find(std::vector<std::string> keys,
                                                const std::string& version);
  // Keeps the upload under `ticket`, and replies with what `accept` makes of it.
  [[nodiscard]] Answer reserve(const Value& request, const std::string& ticket,
                               const std::function<Reply(const std::shared_ptr<Upload>&)>& accept);
  [[nodiscard]] Result<> commit(const std::string& ticket, const Value& size);
  [[nodiscard]] Result<Pending> pending(const std::string& ticket);

  [[nodiscard]] Answer find_v1(const Call& call);
  [[nodiscard]] Answer find_v2(const Value& request);

  EntryStore& store_;
  Blobs& blobs_;
  std::function<void(bool hit)> on_lookup_;
  bool may_read_;
  bool may_write_;
  Recent<Pending> pending_;
  std::atomic<int> last_number_ = 0;
};

}  // namespace gpu_runner::actions_cache
