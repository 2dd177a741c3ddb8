#include "agent/services/cache/service.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <optional>

#include "agent/common/system/connections.hpp"
#include "agent/contract/cache_plan.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/services/cache/artifacts/api_v3.hpp"
#include "agent/services/cache/artifacts/api_v4.hpp"
#include "agent/services/cache/entries/api.hpp"
#include "agent/services/cache/files/upload.hpp"
#include "agent/services/cache/web/forward.hpp"

namespace gpu_runner::actions_cache {
namespace {

constexpr std::string_view cache_v1 = "/_apis/artifactcache/";
constexpr std::string_view cache_v2 = "/twirp/github.actions.results.api.v1.CacheService/";
constexpr std::string_view artifacts_v3 = "/_apis/pipelines/";
constexpr std::string_view artifacts_v4 = "/twirp/github.actions.results.api.v1.ArtifactService/";

// A bucket that cannot be used costs hits, but no job.
std::vector<Bucket> open_buckets(const HostSpec& spec, const Result<S3Credentials>& credentials) {
  if (spec.cache.settings.s3_url.empty()) return {};
  const auto folder = [](const std::string& name) {
    return fmt::format("actions-cache/{}/", name);
  };
  const std::string& name = spec.cache.folder_name;
  const auto bucket = Bucket::open(spec.cache.settings, credentials, folder(name));
  if (bucket) {
    return {*bucket, bucket->other_folder(folder(spec.identity.name_by_url(name)),
                                          spec.identity.repository_creation)};
  }
  tell_operator(fmt::format("caches are not shared: {}", bucket.error().message));
  return {};
}

class Service {
 public:
  Service(const HostSpec& spec, const CacheStart& start, std::string token)
      : address_(fmt::format("http://127.0.0.1:{}", start.port)),
        token_(std::move(token)),
        forge_{spec.cache.results_url, spec.ca_pem, spec.cache.refuses_newer_artifacts},
        blobs_(address_) {
    if (start.caches) {
      store_.emplace(DiskCache(path_of(start.caches)), open_buckets(spec, start.credentials),
                     spec.cache.scopes);
      caches_.emplace(*store_, blobs_, spec.cache.mode, [lookups = start.lookups](bool hit) {
        std::ignore = ::write(lookups, hit ? &cache_hit_mark : &cache_miss_mark, 1);
      });
    }
    if (start.artifacts) {
      old_artifacts_.emplace(ArtifactFolder(path_of(start.artifacts)), address_);
      artifacts_.emplace(ArtifactFolder(path_of(start.artifacts)), blobs_);
    }
  }

  Answer answer(Call& call) {
    if (call.enter(Blobs::route)) return blobs_.answer(call);
    if (!is_same_secret(call.header("Authorization"), "Bearer " + token_)) {
      return refusal(401, "the request lacks this job's ACTIONS_RUNTIME_TOKEN");
    }
    if (caches_ && call.enter(cache_v1)) return caches_->answer_v1(call);
    if (caches_ && call.enter(cache_v2)) return caches_->answer_v2(call);
    if (old_artifacts_ && call.enter(artifacts_v3)) return old_artifacts_->answer(call);
    if (artifacts_ && call.enter(artifacts_v4)) return artifacts_->answer(call);
    return forward(call, forge_);
  }

 private:
  // As the job reaches it.
  std::string address_;
  std::string token_;
  Forge forge_;

  Blobs blobs_;
  std::optional<EntryStore> store_;
  std::optional<CacheApi> caches_;
  std::optional<ArtifactsV3> old_artifacts_;
  std::optional<ArtifactsV4> artifacts_;
};

}  // namespace

Result<> serve(const HostSpec& spec, const CacheStart& start, const Fd& listener, const Fd& job) {
  TRY(join_node_network(spec));
  TRY_ASSIGN(std::string token, take_cache_token());
  Service service(spec, start, std::move(token));
  serve_connections(listener, job, [&](Fd connection) {
    serve_http(std::move(connection), [&](Call& call) { return service.answer(call); });
  });
  return {};
}

}  // namespace gpu_runner::actions_cache
