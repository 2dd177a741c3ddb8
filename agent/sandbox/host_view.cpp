#include "agent/sandbox/host_view.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "agent/sandbox/mounts.hpp"

namespace gpu_runner {
namespace {

// NixOS and NVIDIA's driver container keep programs and libraries here.
constexpr std::array kept_in_run{"/run/systemd/resolve",      "/run/nscd",
                                 "/run/nvidia/driver",        "/run/nvidia-persistenced",
                                 "/run/nvidia-fabricmanager", "/run/opengl-driver",
                                 "/run/current-system"};
constexpr std::string_view staging_folder = "/run/gpu-runner-files";

using Entries = std::vector<std::pair<fs::path, DetachedMount>>;

Result<> take(Entries& entries, const fs::path& path, MountAccess access) {
  if (!path_exists(path)) return {};
  TRY_ASSIGN(auto mount, DetachedMount::of(path, access));
  entries.emplace_back(path, std::move(mount));
  return {};
}

Result<> put_back(const Entries& entries) {
  for (const auto& [path, mount] : entries) {
    TRY(mount.attach(path));
  }
  return {};
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return error ? path : real;
}

// Covers a folder with one that shows the same entries, and to which more can be added.
Result<> open_up(const fs::path& folder) {
  if (folder == "/") return fail("its top folder does not exist; create that on the host");
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) return fail_errno("cannot read {}", folder.string());
  Entries entries;
  std::vector<std::pair<fs::path, fs::path>> links;
  for (const auto& name : list_folder(folder)) {
    std::error_code error;
    const fs::path target = fs::read_symlink(folder / name, error);
    if (error) TRY(take(entries, folder / name, MountAccess::writable));
    if (!error) links.emplace_back(folder / name, target);
  }
  const auto options =
      fmt::format("mode={:o},uid={},gid={}", status.st_mode & 07777, status.st_uid, status.st_gid);
  TRY(mount_new("tmpfs", folder, options.c_str()));
  for (const auto& [link, target] : links) {
    if (::symlink(target.c_str(), link.c_str()) == 0) continue;
    return fail_errno("cannot create {}", link.string());
  }
  return put_back(entries);
}

class FileShower {
 public:
  Result<> show(const fs::path& target, std::string_view content) {
    const fs::path path = resolved(target);
    if (!path_exists(path)) TRY(make_room(path));
    TRY(make_folders(staging_folder, 0700));
    const fs::path copy = fs::path(staging_folder) / std::to_string(++shown_);
    TRY(write_file(copy, content));
    TRY_ASSIGN(const auto mount, DetachedMount::of(copy, MountAccess::read_only));
    return mount.attach(path);
  }

 private:
  static Result<> make_room(const fs::path& path) {
    fs::path folder = path.parent_path();
    while (!is_folder(folder)) {
      folder = folder.parent_path();
    }
    return folder == "/run" ? Result<>() : open_up(folder);
  }

  int shown_ = 0;
};

}  // namespace

Result<> hide_host_services() {
  if (is_folder("/root")) TRY(mount_new("tmpfs", "/root", "mode=755"));
  Entries kept;
  for (const char* path : kept_in_run) {
    TRY(take(kept, path, MountAccess::read_only));
  }
  // With its folder where possible, because the file is replaced when the network changes.
  if (const fs::path resolver = resolved("/etc/resolv.conf"); is_within(resolver, "/run")) {
    const fs::path folder = resolver.parent_path();
    TRY(take(kept, folder == "/run" ? resolver : folder, MountAccess::read_only));
  }
  TRY(mount_new("tmpfs", "/run", "mode=755"));
  TRY(make_folders("/run/lock", 01777));
  return put_back(kept);
}

Result<> arrange_files(const Confinement& confinement) {
  FileShower shower;
  for (const auto& path : confinement.hidden_files) {
    if (path_exists(path)) TRY(shower.show(path, ""));
  }
  for (const auto& [path, content] : confinement.files) {
    const auto shown = shower.show(path, content);
    if (!shown) return fail("cannot provide the pool's file {}: {}", path, shown.error().message);
  }
  return {};
}

}  // namespace gpu_runner
