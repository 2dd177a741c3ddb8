#include "agent/supervisor/helpers/offers.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <optional>

#include "agent/common/ccache.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/supervisor/sandbox/stored_tools.hpp"
#include "support/channel.hpp"

namespace gpu_runner {
namespace {

// Each open upload and download holds a file.
void allow_many_files() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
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

// The store's user cannot enter the state folder, so a descriptor is its only way to this one.
Result<Fd> open_for(const User& owner, const fs::path& folder, mode_t mode) {
  TRY(provide_folder(folder, owner, mode));
  return open_file(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

Result<> become_store_user(const SandboxSpec& sandbox) {
  return sandbox.enabled ? become(store_user(sandbox)) : Result<>();
}

Result<CacheStart> open_caches(const HostSpec& spec, int port, int lookups) {
  const actions_cache::CachePlan& plan = spec.cache;
  const User owner = store_user(spec.sandbox);
  CacheStart start{port, lookups};
  if (plan.keeps_caches) {
    const fs::path folder = spec.state_folder / "actions-cache" / plan.folder_name;
    take_over_by_url(spec.identity, folder);
    TRY_ASSIGN(start.caches, open_for(owner, folder, 0700));
  }
  if (plan.keeps_caches && !plan.settings.s3_url.empty()) {
    start.credentials = actions_cache::read_s3_credentials(plan.settings.s3_credentials_file);
  }
  if (plan.keeps_artifacts) {
    TRY_ASSIGN(start.artifacts, open_for(owner, plan.artifacts, 0700));
  }
  return start;
}

Result<std::vector<Fd>> open_levels(const tools::StoredTools& stored, const User& owner) {
  std::vector<Fd> levels;
  for (std::size_t level = 0; level < stored.levels().size(); ++level) {
    TRY_ASSIGN(levels.emplace_back(), open_for(owner, stored.folder(level), 0755));
  }
  return levels;
}

}  // namespace

Result<> Offers::host_ports() const {
  for (const HostPort& port : spec.features.host_ports) {
    const auto serve = [*this, port](const Fd& listener, const Fd& job) {
      // A server that asks who is calling must not hear that it is root.
      if (::geteuid() == 0 && !become(sandbox.user())) return EXIT_FAILURE;
      entry.relay_host_port(port, listener, job);
      return EXIT_SUCCESS;
    };
    TRY_ASSIGN(auto listener, sandbox.listen(port.port, port.address));
    services.push_back({std::move(listener.socket), serve});
  }
  return {};
}

Result<int> Offers::caches(const Fd& lookups) const {
  if (!spec.cache.needs_service()) return 0;
  TRY_ASSIGN(LoopbackListener listener, sandbox.listen());
  const auto serve = [*this, port = listener.port, &lookups](const Fd& socket, const Fd& job) {
    allow_many_files();
    const auto served =
        open_caches(spec, port, lookups.get()).and_then([&](const CacheStart& start) -> Result<> {
          TRY(become_store_user(spec.sandbox));
          return entry.serve_caches(spec, start, socket, job);
        });
    if (served) return EXIT_SUCCESS;
    // Not fmt::print, which throws if the disk is full.
    std::ignore = write_all(STDERR_FILENO, fmt::format("cannot serve caches and artifacts: {}\n",
                                                       served.error().message));
    return EXIT_FAILURE;
  };
  services.push_back({std::move(listener.socket),
                      serve,
                      {proxies_descriptor, cache_token_descriptor, lookups.get()}});
  return listener.port;
}

Result<> Offers::compilers() const {
  if (sandbox.compilers().empty()) return {};
  const auto mapping =
      std::ranges::find(paths.mappings(), paths.compilers(), &JobPaths::Mapping::job);
  TRY_ASSIGN(Fd listener,
             listen_at(mapping->host / ccache::socket_name, Callers::anybody, SOCK_SEQPACKET));
  const auto serve = [*this](const Fd& socket, const Fd& job) {
    const auto files = ccache::open_compilers(sandbox.compilers());
    if (!become_store_user(spec.sandbox)) return EXIT_FAILURE;
    entry.hand_out_compilers(files, socket, job);
    return EXIT_SUCCESS;
  };
  services.push_back({std::move(listener), serve});
  return {};
}

Result<ToolsLine> Offers::tools() const {
  TRY_ASSIGN(SocketPair ends, make_socket_pair(SOCK_SEQPACKET));
  const tools::StoredTools stored(spec);
  const auto serve = [*this, stored](const Fd& channel, const Fd& job) {
    const ToolsStart start{open_levels(stored, store_user(spec.sandbox)), stored.tools()};
    if (!become_store_user(spec.sandbox)) return EXIT_FAILURE;
    entry.serve_tools(spec, paths, start, channel, job);
    return EXIT_SUCCESS;
  };
  services.push_back({std::move(ends.first), serve});
  return ToolsLine{std::move(ends.second), !stored.tools().empty()};
}

}  // namespace gpu_runner
