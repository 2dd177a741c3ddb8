#include "agent/worker/engine/user_view.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "agent/common/system/mount_table.hpp"
#include "agent/common/system/mounts.hpp"
#include "protocol/http/stream.hpp"

namespace gpu_runner::engine {

Result<UserView> UserView::make(const JobEngine& engine, const User& user) {
  TRY_ASSIGN(const Fd line, engine.ask_root(RootRequest::view));
  const ViewRequest request{user.uid, user.gid};
  TRY(send_all(line.get(), {reinterpret_cast<const char*>(request.data()), sizeof request}));
  TRY_ASSIGN(const std::string complaint, read_all(line.get(), mib));
  if (!complaint.empty()) return fail("{}", complaint);

  UserView view;
  const fs::path shown = engine_place / view_folder(user);
  const auto folders = list_folder(shown);
  TRY_ASSIGN(auto table, read_mount_table());
  std::erase_if(table, [](const MountEntry& mount) {
    return is_within(mount.point, engine_place) || mount_id_of(mount.point) != mount.id;
  });
  // The job may have moved a folder that has a mount in it, and an overlay may cover the host's
  // folder.
  for (const auto& mount : table) {
    for (const auto& name : folders) {
      const fs::path place = shown / name;
      std::error_code missing;
      if (fs::equivalent(mount.point, place, missing)) view.folders_[mount.point] = place;
    }
  }
  // The deepest first, so that each takes along what is in it.
  for (auto mount = table.rbegin(); mount != table.rend(); ++mount) {
    const fs::path parent = mount->point.parent_path();
    if (view.find(parent) == parent) continue;
    const fs::path& point = mount->point;
    const bool has_view = view.folders_.contains(point);
    TRY_ASSIGN(const auto inner, DetachedMount::unchanged(has_view ? view.find(point) : point));
    TRY(inner.attach(view.find(parent) / point.filename()));
  }
  return view;
}

fs::path UserView::find(const fs::path& path) const {
  for (auto folder = folders_.rbegin(); folder != folders_.rend(); ++folder) {
    if (path == folder->first) return folder->second;
    if (is_within(path, folder->first))
      return folder->second / path.lexically_relative(folder->first);
  }
  return path;
}

}  // namespace gpu_runner::engine
