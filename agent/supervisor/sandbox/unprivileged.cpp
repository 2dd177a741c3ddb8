#include "agent/supervisor/sandbox/unprivileged.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/common/engine/host_engine.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/common/system/mounts.hpp"
#include "agent/supervisor/network/uplink.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::array shared_folders{"/tmp", "/var/tmp", "/dev/shm"};

// Root's files seem to be nobody's here, and no group but the user's own can be given to a file.
// ssh refuses settings of such an owner, and sshd insists on giving its terminal to the group tty.
Result<> suit_ssh(const HostSpec& spec) {
  const fs::path folder = "/etc/ssh/ssh_config.d";
  for (const auto& name : list_folder(folder)) {
    const auto content = read_file(folder / name);
    if (content) TRY(cover_with_own_file(spec, folder / name, *content));
  }
  const auto text = read_file("/etc/group");
  if (!text) return {};
  auto groups = split(*text, '\n');
  std::erase_if(groups, [](const std::string& line) { return line.starts_with("tty:"); });
  return cover_with_own_file(spec, "/etc/group", join(groups, "\n"));
}

}  // namespace

Result<> check_unprivileged_support() {
  TRY(find_uplink_program());
  if (const fs::path socket = engine::find_host_socket(); !socket.empty()) {
    return fail("only root can join a private network to the containers of {}", socket.string());
  }
  const auto try_mounts = [] {
    return stop_propagation() && mount_new("proc", "/proc", "") ? EXIT_SUCCESS : EXIT_FAILURE;
  };
  const auto try_namespaces = [&] {
    if (!enter_user_namespace()) return EXIT_FAILURE;
    const auto child = fork_to(try_mounts, {}, CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET);
    return child ? wait_for_child(*child) : EXIT_FAILURE;
  };
  TRY_ASSIGN(const pid_t child, fork_to(try_namespaces));
  if (wait_for_child(child) == EXIT_SUCCESS) return {};
  return fail("this host does not let the runner's user make namespaces");
}

Result<> enter_user_namespace() {
  const std::string user = fmt::format("{0} {0} 1", ::geteuid());
  const std::string group = fmt::format("{0} {0} 1", ::getegid());
  if (::unshare(CLONE_NEWUSER) != 0) return fail_errno("cannot make a user namespace");
  TRY(write_file("/proc/self/setgroups", "deny"));
  TRY(write_file("/proc/self/uid_map", user));
  return write_file("/proc/self/gid_map", group);
}

Result<> separate_files(const HostSpec& spec, const JobPaths& paths) {
  TRY(stop_propagation());
  const fs::path own_var_tmp = JobPaths::tree_of(spec.job_folder) / "var-tmp";
  TRY(make_folders(own_var_tmp));
  // Every source is taken hold of before anything is hidden.
  std::vector<PendingMount> pending;
  const auto show = [&](const fs::path& source, const fs::path& target) -> Result<> {
    if (!path_exists(target)) return {};
    TRY_ASSIGN(auto mount, DetachedMount::of(source, MountAccess::writable));
    pending.push_back({std::move(mount), target});
    return {};
  };
  TRY(show(paths.system_temp(), "/tmp"));
  TRY(show(own_var_tmp, "/var/tmp"));
  std::vector<std::string> needed = spec.sandbox.exposed;
  needed.push_back(spec.state_folder);
  for (const fs::path path : needed) {
    const auto hides = [&](const char* folder) { return is_within(path, folder); };
    if (std::ranges::any_of(shared_folders, hides)) TRY(show(path, path));
  }
  if (is_folder("/dev/shm")) TRY(mount_new("tmpfs", "/dev/shm", "mode=1777"));
  for (const auto& [mount, target] : pending) {
    TRY(mount.attach(target));
  }
  TRY(mount_new("proc", "/proc", ""));
  return suit_ssh(spec);
}

Result<> cover_with_own_file(const HostSpec& spec, const fs::path& file, std::string_view content) {
  if (!path_exists(file)) return {};
  const fs::path copy = JobPaths::tree_of(spec.job_folder) / sha256_hex(file.string());
  TRY(write_file(copy, content, 0644));
  TRY_ASSIGN(const auto mount, DetachedMount::of(copy, MountAccess::read_only));
  return mount.attach(file);
}

}  // namespace gpu_runner
