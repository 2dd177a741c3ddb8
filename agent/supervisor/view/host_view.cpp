#include "agent/supervisor/view/host_view.hpp"

#include <array>

#include "agent/common/system/mounts.hpp"
#include "agent/supervisor/view/mount_point.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

// NixOS keeps programs and libraries here. nscd's socket is left out, because it would deny that
// the job's user and host name exist.
constexpr std::array kept_in_run{"/run/systemd/resolve", "/run/opengl-driver",
                                 "/run/current-system"};
constexpr std::string_view staging_folder = "/run/gpu-runner-files";

using Entries = std::vector<std::pair<fs::path, DetachedMount>>;

Result<> take(Entries& entries, const fs::path& path) {
  if (!path_exists(path)) return {};
  TRY_ASSIGN(auto mount, DetachedMount::of(path, MountAccess::read_only));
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

Result<> show_file(const fs::path& path, std::string_view content) {
  TRY(make_folders(staging_folder, 0700));
  const fs::path copy = fs::path(staging_folder) / sha256_hex(path.string());
  TRY(write_file(copy, content));
  TRY_ASSIGN(const auto mount, DetachedMount::of(copy, MountAccess::read_only));
  return attach_anywhere(mount, path);
}

}  // namespace

Result<> hide_host_services() {
  if (is_folder("/root")) TRY(mount_new("tmpfs", "/root", "mode=755"));
  Entries kept;
  for (const char* path : kept_in_run) {
    TRY(take(kept, path));
  }
  for (const char* path : driver_folders) {
    TRY(take(kept, path));
  }
  // With its folder where possible, because the file is replaced when the network changes.
  if (const fs::path resolver = resolved("/etc/resolv.conf"); is_within(resolver, "/run")) {
    const fs::path folder = resolver.parent_path();
    TRY(take(kept, folder == "/run" ? resolver : folder));
  }
  TRY(mount_new("tmpfs", "/run", "mode=755"));
  TRY(make_folders("/run/lock", 01777));
  return put_back(kept);
}

Result<> arrange_files(const Confinement& confinement) {
  for (const auto& path : confinement.hidden_files) {
    if (path_exists(path)) TRY(show_file(path, ""));
  }
  for (const auto& [path, content] : confinement.files) {
    const auto shown = show_file(path, content);
    if (!shown) return fail("cannot provide the pool's file {}: {}", path, shown.error().message);
  }
  return {};
}

}  // namespace gpu_runner
