// What a job runs in. With root that is its own user, mounts, process ids, IPC and network;
// without, its own folders and what a user namespace can add.
#pragma once

#include <functional>
#include <optional>

#include "agent/common/system/user.hpp"
#include "agent/contract/paths.hpp"
#include "agent/supervisor/disk/additions.hpp"
#include "agent/supervisor/ids/job_ids.hpp"
#include "agent/supervisor/network/private_network.hpp"
#include "agent/supervisor/sandbox/covers.hpp"
#include "support/sockets.hpp"

namespace gpu_runner {

// Why this process cannot build sandboxes although it is root, if it cannot.
[[nodiscard]] Result<> check_sandbox_support();

class Sandbox {
 public:
  // Takes a user id and makes the job's folders on the host.
  [[nodiscard]] static Result<Sandbox> prepare(const HostSpec& spec, const JobPaths& paths);

  [[nodiscard]] const User& user() const { return lease_.user; }
  [[nodiscard]] const std::optional<IdRange>& sudo_ids() const { return sudo_ids_; }
  // Those that get a cover.
  [[nodiscard]] const std::vector<ccache::HostCompiler>& compilers() const { return compilers_; }
  // For each runner-made volume that the job writes to.
  [[nodiscard]] std::vector<VolumeAdditions>& volume_additions() { return volume_additions_; }

  // On the loopback that the job will have. Port 0 takes a free one.
  [[nodiscard]] Result<LoopbackListener> listen(
      int port = 0, const std::string& address = loopback_address) const;

  // Forks the job's first process. It enters the sandbox, gives up root, and exits with the result
  // of `body`, which is told whether entering worked. `engine_socket` is as in ServiceAddresses.
  [[nodiscard]] Result<pid_t> start(const fs::path& engine_socket,
                                    const std::function<int(const Result<>&)>& body) const;

 private:
  Sandbox(const HostSpec& spec, const JobPaths& paths) : spec_(&spec), paths_(&paths) {}

  [[nodiscard]] Result<> make_job_folders();
  [[nodiscard]] Result<> prepare_features();
  [[nodiscard]] Result<> enter(const fs::path& engine_socket) const;
  [[nodiscard]] Result<> enter_unprivileged() const;
  [[nodiscard]] Result<> replace_host_file(const fs::path& file, std::string_view content) const;
  [[nodiscard]] Result<> name_user() const;
  [[nodiscard]] Result<> name_hosts() const;

  const HostSpec* spec_;
  const JobPaths* paths_;
  UserLease lease_;
  Fd cache_owner_mapping_;
  std::vector<Fd> cache_uses_;
  std::vector<Fd> volume_owner_mappings_;
  std::vector<VolumeAdditions> volume_additions_;
  std::optional<IdRange> sudo_ids_;
  std::vector<ccache::HostCompiler> compilers_;
  std::optional<PrivateNetwork> network_;
};

// Keeps the jobs of a runner without root apart, as far as a user namespace can: each has its own
// network, process ids, /tmp and /dev/shm. That prevents accidents, and is no protection.

// Why this user cannot do so, if it cannot. It forks.
[[nodiscard]] Result<> check_unprivileged_support();

}  // namespace gpu_runner
