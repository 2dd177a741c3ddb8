// One folder of a bucket in an S3-compatible store.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "agent/contract/cache_plan.hpp"
#include "config/settings.hpp"
#include "protocol/http/blocking.hpp"
#include "protocol/http/message.hpp"
#include "protocol/http/url.hpp"
#include "support/time.hpp"

namespace gpu_runner::actions_cache {

// AWS's Signature Version 4.

using Query = std::map<std::string, std::string>;

class Bucket {
 public:
  struct Item {
    // Within the folder.
    std::string name;
    std::uint64_t size = 0;
    // Sorts by time.
    std::string modified;
  };

  // The calls of one thread. Each blocks. Names must need no escaping.
  class Session {
   public:
    explicit Session(const Bucket& bucket) : bucket_(bucket) {}

    [[nodiscard]] Result<std::vector<Item>> list(const std::string& start);
    // Fills all of `buffer`.
    [[nodiscard]] Result<> read_at(const std::string& name, std::uint64_t offset,
                                   std::string& buffer);
    [[nodiscard]] Result<> download(const std::string& name, const BodySink& sink);
    // The object appears whole or not at all.
    [[nodiscard]] Result<> upload(const std::string& name, const Fd& file);
    [[nodiscard]] Result<> remove(const std::string& name);

   private:
    // An empty name means the bucket itself. A status other than 2xx is an error.
    [[nodiscard]] Result<HttpResponse> call(const std::string& name, const Query& query,
                                            HttpRequest request);
    [[nodiscard]] Result<HttpResponse> put(const std::string& name, const Query& query,
                                           const Fd& file, std::uint64_t offset, std::size_t size);
    [[nodiscard]] Result<> upload_parts(const std::string& name, const std::string& upload,
                                        const Fd& file);

    const Bucket& bucket_;
    BlockingClient client_;
  };

  // Reads the credentials, and asks nothing of the store. `folder` ends with a slash.
  [[nodiscard]] static Result<Bucket> open(const CacheSettings& settings,
                                           const Result<S3Credentials>& credentials,
                                           std::string folder);

  // It lists only the objects that were written at or after `since`.
  [[nodiscard]] Bucket other_folder(std::string folder, Timestamp since) const;

 private:
  Url url_;
  std::string region_;
  S3Credentials credentials_;
  std::string folder_;
  // Compares with Item::modified.
  std::string since_;
};

}  // namespace gpu_runner::actions_cache
