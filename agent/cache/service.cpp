#include "agent/cache/service.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <optional>

#include "agent/cache/artifacts/api_v3.hpp"
#include "agent/cache/artifacts/api_v4.hpp"
#include "agent/cache/entries/api.hpp"
#include "agent/contract/cache_plan.hpp"
#include "agent/contract/identity.hpp"
#include "agent/process/side_service.hpp"
#include "agent/sandbox/user.hpp"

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
std::vector<Bucket> open_buckets(const AgentSpec& spec) {
  if (spec.cache.s3_url.empty()) return {};
  const auto folder = [](const std::string& name) {
    return fmt::format("actions-cache/{}/", name);
  };
  const std::string name = repository_folder_name(spec.job);
  const auto bucket = Bucket::open(spec.cache, folder(name));
  if (bucket) {
    return {*bucket, bucket->other_folder(folder(name_by_url(spec.job, name)),
                                          repository_creation(spec.job))};
  }
  tell_operator(fmt::format("caches are not shared: {}", bucket.error().message));
  return {};
}

bool move_if_absent(const fs::path& from, const fs::path& to) {
  return ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0;
}

// A job of the first release that is still running may make that folder anew.
void take_over_by_url(const Job& job, const fs::path& folder) {
  const auto earlier = find_folder_by_url(job, folder);
  if (!earlier || move_if_absent(*earlier, folder)) return;
  for (const auto& name : list_folder(*earlier)) {
    move_if_absent(*earlier / name, folder / name);
  }
  ::rmdir(earlier->c_str());
}

class Service {
 public:
  explicit Service(const Duties& duties) : duties_(duties), blobs_(duties.address) {}

  Result<> open(const AgentSpec& spec) {
    const User owner = store_user(spec.sandbox);
    if (duties_.keeps_caches) {
      const fs::path folder =
          spec.state_folder / "actions-cache" / repository_folder_name(spec.job);
      take_over_by_url(spec.job, folder);
      TRY_ASSIGN(const fs::path reached, reach(folder, owner));
      store_.emplace(Shelf(reached), open_buckets(spec), scopes_of(spec.job));
      caches_.emplace(*store_, blobs_, spec.job.action_variables["ACTIONS_CACHE_MODE"].string());
    }
    if (duties_.keeps_artifacts) {
      TRY_ASSIGN(const fs::path reached,
                 reach(artifact_folder(spec.state_folder, spec.job), owner));
      old_artifacts_.emplace(ArtifactFolder(reached), duties_.address);
      artifacts_.emplace(ArtifactFolder(reached), blobs_);
    }
    return spec.sandbox.enabled ? become(owner) : Result<>();
  }

  Answer answer(Call& call) {
    if (call.enter(Blobs::route)) return blobs_.answer(call);
    if (!is_same_secret(call.header("Authorization"), "Bearer " + duties_.token)) {
      return refusal(401, "the request lacks this job's ACTIONS_RUNTIME_TOKEN");
    }
    if (caches_ && call.enter(cache_v1)) return caches_->answer_v1(call);
    if (caches_ && call.enter(cache_v2)) return caches_->answer_v2(call);
    if (old_artifacts_ && call.enter(artifacts_v3)) return old_artifacts_->answer(call);
    if (artifacts_ && call.enter(artifacts_v4)) return artifacts_->answer(call);
    return forward(call, duties_.forge);
  }

 private:
  // The store's user cannot enter the state folder, so a descriptor is its only way to this one.
  Result<fs::path> reach(const fs::path& folder, const User& owner) {
    TRY(provide_folder(folder, owner, 0700));
    TRY_ASSIGN(Fd held, open_file(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    folders_.push_back(std::move(held));
    return path_of(folders_.back());
  }

  const Duties& duties_;
  std::vector<Fd> folders_;
  Blobs blobs_;
  std::optional<EntryStore> store_;
  std::optional<CacheApi> caches_;
  std::optional<ArtifactsV3> old_artifacts_;
  std::optional<ArtifactsV4> artifacts_;
};

}  // namespace

int serve(const AgentSpec& spec, const Duties& duties, const Fd& listener, const Fd& job) {
  allow_many_files();
  Service service(duties);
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
