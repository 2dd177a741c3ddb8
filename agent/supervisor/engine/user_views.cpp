#include "agent/supervisor/engine/user_views.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "agent/common/engine/interface.hpp"
#include "agent/supervisor/disk/volumes.hpp"
#include "agent/supervisor/engine/confinement.hpp"
#include "protocol/http/stream.hpp"

namespace gpu_runner::engine {
namespace {

// Those that the job can write, as the host and the job have them.
std::vector<JobPaths::Mapping> writable_folders(const HostSpec& spec, const JobPaths& paths) {
  using enum JobPaths::Mapping::Life;
  auto folders = paths.mappings();
  std::erase_if(folders, [](const auto& each) { return each.life == borrowed_cache; });
  for (const auto& volume : spec.features.volumes) {
    if (!volume.writable || !spec.identity.writes_volumes()) continue;
    folders.push_back({volume_folder(spec, volume), volume.path, cache});
  }
  return folders;
}

// Lines of a uid_map that swap the job's id with `shown`, and keep the rest of its range.
std::string swapped(const HostSide& host, uid_t own, uid_t shown) {
  std::string map = fmt::format("{} {} 1\n", own, shown);
  const auto keep = [&](uid_t from, uid_t end) {
    if (from < end) map += fmt::format("{0} {0} {1}\n", from, end - from);
  };
  const uid_t end = host.first_id + id_range_size;
  if (shown != own) map += fmt::format("{} {} 1\n", shown, own);
  keep(host.first_id, shown == own ? end : shown);
  keep(shown == own ? end : shown + 1, end);
  return map;
}

Result<> show_folders(const HostSide& host, const User& user) {
  const auto is_mapped = [](uid_t id, uid_t own) { return id < id_range_size || id == own; };
  if (!is_mapped(user.uid, host.user.uid) || !is_mapped(user.gid, host.user.gid)) {
    return fail("a container's user and group must be below {}", id_range_size);
  }
  const User shown{host_id(host, host.user.uid, user.uid), host_id(host, host.user.gid, user.gid)};
  TRY_ASSIGN(const Fd swap, make_user_namespace(swapped(host, host.user.uid, shown.uid),
                                                swapped(host, host.user.gid, shown.gid)));
  const auto folders = writable_folders(host.spec, host.paths);
  for (std::size_t index = 0; index < folders.size(); ++index) {
    const auto& folder = folders[index];
    struct stat status{};
    // As in the sandbox, a folder of root's keeps its owner.
    if (::stat(folder.host.c_str(), &status) != 0 || status.st_uid == 0 || status.st_gid == 0)
      continue;
    TRY_ASSIGN(auto mount, DetachedMount::of(folder.host, MountAccess::writable));
    const bool is_mapped_now =
        folder.life == JobPaths::Mapping::Life::job
            ? mount.map_owner(swap)
            : mount.map_owner(make_owner_mapping({status.st_uid, status.st_gid}, shown));
    if (is_mapped_now) TRY(host.show(mount, view_folder(user) / std::to_string(index)));
  }
  return {};
}

}  // namespace

void serve_view_request(const HostSide& host, const Fd& line) {
  ViewRequest request{};
  if (::recv(line.get(), request.data(), sizeof request, MSG_WAITALL) != sizeof request) return;
  const auto shown = show_folders(host, {request[0], request[1]});
  if (!shown) std::ignore = send_all(line.get(), shown.error().message);
}

}  // namespace gpu_runner::engine
