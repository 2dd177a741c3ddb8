#include "agent/services/cache/service.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <optional>

#include "agent/common/system/user.hpp"
#include "agent/contract/cache_plan.hpp"
#include "agent/contract/identity.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/services/cache/artifacts/api_v3.hpp"
#include "agent/services/cache/artifacts/api_v4.hpp"
#include "agent/services/cache/entries/api.hpp"
#include "agent/services/cache/web/forward.hpp"
#include "agent/supervisor/helpers/side_service.hpp"

namespace gpu_runner::actions_cache {
namespace {

constexpr std::string_view cache_v1 = "/_apis/artifactcache/";
constexpr std::string_view cache_v2 = "/twirp/github.actions.results.api.v1.CacheService/";
constexpr std::string_view artifacts_v3 = "/_apis/pipelines/";
constexpr std::string_view artifacts_v4 = "/twirp/github.actions.results.api.v1.ArtifactService/";

// Each open upload and download holds a file.
void allow_many_files() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// A bucket that cannot be used costs hits, but no job.
std::vector<Bucket> open_buckets(const HostSpec& spec) {
  if (spec.cache.settings.s3_url.empty()) return {};
  const auto folder = [](const std::string& name) {
    return fmt::format("actions-cache/{}/", name);
  };
  const std::string& name = spec.cache.folder_name;
  const auto bucket = Bucket::open(spec.cache.settings, folder(name));
  if (bucket) {
    return {*bucket, bucket->other_folder(folder(spec.identity.name_by_url(name)),
                                          spec.identity.repository_creation)};
  }
  tell_operator(fmt::format("caches are not shared: {}", bucket.error().message));
  return {};
}

bool move_if_absent(const fs::path& from, const fs::path& to) {
  return ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0;
}

// A job of the first release that is still running may make that folder anew.
void take_over_by_url(const JobIdentity& job, const fs::path& folder) {
  const auto earlier = job.find_folder_by_url(folder);
  if (!earlier || move_if_absent(*earlier, folder)) return;
  for (const auto& name : list_folder(*earlier)) {
    move_if_absent(*earlier / name, folder / name);
  }
  ::rmdir(earlier->c_str());
}

class Service {
 public:
  Service(const HostSpec& spec, int port)
      : address_(fmt::format("http://127.0.0.1:{}", port)),
        forge_{spec.cache.results_url, spec.ca_pem, spec.cache.refuses_newer_artifacts},
        blobs_(address_) {}

  Result<> open(const HostSpec& spec) {
    TRY(join_node_network(spec));
    TRY_ASSIGN(token_, take_cache_token());
    const User owner = store_user(spec.sandbox);
    if (spec.cache.keeps_caches) {
      const fs::path folder = spec.state_folder / "actions-cache" / spec.cache.folder_name;
      take_over_by_url(spec.identity, folder);
      TRY_ASSIGN(const fs::path reached, reach(folder, owner));
      store_.emplace(Shelf(reached), open_buckets(spec), spec.cache.scopes);
      caches_.emplace(*store_, blobs_, spec.cache.mode);
    }
    if (spec.cache.keeps_artifacts) {
      TRY_ASSIGN(const fs::path reached, reach(spec.cache.artifacts, owner));
      old_artifacts_.emplace(ArtifactFolder(reached), address_);
      artifacts_.emplace(ArtifactFolder(reached), blobs_);
    }
    return spec.sandbox.enabled ? become(owner) : Result<>();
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
  // The store's user cannot enter the state folder, so a descriptor is its only way to this one.
  Result<fs::path> reach(const fs::path& folder, const User& owner) {
    TRY(provide_folder(folder, owner, 0700));
    TRY_ASSIGN(Fd held, open_file(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    folders_.push_back(std::move(held));
    return path_of(folders_.back());
  }

  // As the job reaches it.
  std::string address_;
  std::string token_;
  Forge forge_;
  std::vector<Fd> folders_;
  Blobs blobs_;
  std::optional<EntryStore> store_;
  std::optional<CacheApi> caches_;
  std::optional<ArtifactsV3> old_artifacts_;
  std::optional<ArtifactsV4> artifacts_;
};

}  // namespace

int serve(const HostSpec& spec, int port, const Fd& listener, const Fd& job) {
  allow_many_files();
  Service service(spec, port);
  if (const auto opened = service.open(spec); !opened) {
    tell_operator(fmt::format("cannot serve caches and artifacts: {}", opened.error().message));
    return EXIT_FAILURE;
  }
  serve_connections(listener, job, [&](Fd connection) {
    converse(std::move(connection), [&](Call& call) { return service.answer(call); });
  });
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner::actions_cache
