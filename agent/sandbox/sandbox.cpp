#include "agent/sandbox/sandbox.hpp"

#include <sched.h>
#include <unistd.h>

#include "agent/sandbox/devices.hpp"
#include "agent/sandbox/fork.hpp"
#include "agent/sandbox/host_view.hpp"
#include "agent/sandbox/mounts.hpp"
#include "support/use_lock.hpp"

namespace gpu_runner {
namespace {

constexpr std::uint64_t job_namespaces = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC;

struct PendingMount {
  DetachedMount mount;
  fs::path target;
};

Result<> make_owned_folder(const fs::path& folder, const User& owner, mode_t mode) {
  TRY(make_folders(folder, mode));
  if (::chown(folder.c_str(), owner.uid, owner.gid) == 0) return {};
  return fail_errno("cannot give {} to user {} (see sandbox.first_uid)", folder.string(),
                    owner.uid);
}

Result<> cover(const fs::path& folder, const char* mode) {
  return is_folder(folder) ? mount_new("tmpfs", folder, mode) : Result<>();
}

Result<> replace_table(const fs::path& table, const std::string& content) {
  const fs::path copy = fs::path(sandbox_provided) / table.filename();
  TRY(write_file(copy, content));
  TRY_ASSIGN(const auto mount, DetachedMount::of(copy, MountAccess::read_only));
  return mount.attach(table);
}

Result<> name_user(const User& user) {
  TRY_ASSIGN(const std::string passwd, read_file("/etc/passwd"));
  TRY_ASSIGN(const std::string group, read_file("/etc/group"));
  TRY(replace_table("/etc/passwd", passwd_with(user, passwd)));
  return replace_table("/etc/group", group_with(user, group));
}

// Hides the runner's state, people's homes, the host's services, and others' devices.
Result<> hide_host(const AgentSpec& spec) {
  TRY(cover(spec.state_folder, "mode=755"));
  TRY(mount_new("tmpfs", "/home", "mode=755"));
  TRY(make_folders(sandbox_provided));
  TRY(mount_new("tmpfs", sandbox_provided, "mode=755"));
  TRY(hide_host_services());
  TRY(make_private_dev(spec.resources));
  return mount_new("proc", "/proc", "");
}

// When memory runs out, the kernel should end a job rather than the runner or the host's services.
void volunteer_for_oom_killer(const Environment& environment) {
  const auto chosen = environment.find("PIPELINE_JOB_OOMSCOREADJ");
  std::ignore =
      write_file("/proc/self/oom_score_adj", chosen == environment.end() ? "500" : chosen->second);
}

}  // namespace

Result<> check_sandbox_support() {
  const auto try_mounts = [] {
    const bool works = stop_propagation() && mount_new("proc", "/proc", "") &&
                       DetachedMount::of("/proc", MountAccess::read_only);
    return works ? EXIT_SUCCESS : EXIT_FAILURE;
  };
  const auto child = fork_to(try_mounts, {}, job_namespaces);
  if (child && wait_for_child(*child) == EXIT_SUCCESS) return {};
  return fail(
      "cannot make the namespaces and mounts of a job's sandbox, which needs Linux 5.12 and, in a "
      "container, privileges; grant them, or start gpu-runner as an ordinary user, or set "
      "sandbox.isolation = \"none\" to run jobs as root");
}

Result<Sandbox> Sandbox::prepare(const AgentSpec& spec, const JobPaths& paths) {
  Sandbox sandbox(spec, paths);
  sandbox.lease_.user = store_user(spec.sandbox);
  if (spec.sandbox.enabled) {
    TRY_ASSIGN(sandbox.lease_, lease_user(spec.sandbox));
    sandbox.cache_owner_mapping_ =
        make_owner_mapping(store_user(spec.sandbox), sandbox.lease_.user);
  }
  TRY(sandbox.make_job_folders());
  return sandbox;
}

Result<LoopbackListener> Sandbox::listen() const {
  return listen_on_loopback();
}

Result<pid_t> Sandbox::start(const std::function<int(const Result<>&)>& body) const {
  const bool enabled = spec_->sandbox.enabled;
  const auto first_process = [&] {
    volunteer_for_oom_killer(spec_->environment);
    const auto confined = confine_process(*spec_);
    return body(confined && enabled ? enter() : confined);
  };
  return fork_to(first_process, spec_->sandbox.cgroup, enabled ? job_namespaces : 0);
}

Result<> Sandbox::make_job_folders() {
  TRY(make_owned_folder(JobPaths::tree_of(spec_->job_folder), lease_.user, 0700));
  for (const auto& mapping : paths_->mappings()) {
    if (mapping.life != JobPaths::Mapping::Life::job) {
      TRY_ASSIGN(cache_uses_.emplace_back(), use_folder(mapping.host.parent_path()));
      TRY(provide_folder(mapping.host, store_user(spec_->sandbox), 0775));
    } else {
      TRY(make_owned_folder(mapping.host, lease_.user,
                            mapping.job == paths_->home() ? 0755 : 01777));
    }
  }
  return {};
}

Result<> Sandbox::enter() const {
  TRY(stop_propagation());
  // Every source is taken hold of before anything is hidden.
  std::vector<PendingMount> pending;
  for (const auto& mapping : paths_->mappings()) {
    const bool borrowed = mapping.life == JobPaths::Mapping::Life::borrowed_cache;
    TRY_ASSIGN(auto mount, DetachedMount::of(mapping.host, borrowed ? MountAccess::read_only
                                                                    : MountAccess::writable));
    // Where owners cannot be mapped, jobs share a cache through their common group instead.
    if (mapping.life == JobPaths::Mapping::Life::cache) mount.map_owner(cache_owner_mapping_);
    pending.push_back({std::move(mount), mapping.job});
  }
  for (const auto& path : spec_->sandbox.exposed) {
    TRY_ASSIGN(auto mount, DetachedMount::of(path, MountAccess::read_only));
    pending.push_back({std::move(mount), path});
  }
  TRY(hide_host(*spec_));
  for (const auto& [mount, target] : pending) {
    TRY(mount.attach(target));
  }
  // An exposed folder may have brought the state folder back into view.
  TRY(cover(spec_->state_folder, "mode=755"));
  TRY(arrange_files(spec_->sandbox.confinement));
  TRY(name_user(lease_.user));
  // So that what the store attaches later reaches the job's containers too.
  TRY(share_mount(sandbox_provided));
  return become(lease_.user);
}

}  // namespace gpu_runner
