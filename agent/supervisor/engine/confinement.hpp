// Root's part in starting a job's engine: its ids, cgroup, network and view of the files.
//
// The engine's root is the job's user, so what a container's root writes is the job's own. Its
// other ids are those of the job's range.
#pragma once

#include "agent/supervisor/engine/host_side.hpp"
#include "agent/supervisor/ids/job_ids.hpp"
#include "agent/supervisor/network/private_network.hpp"

namespace gpu_runner::engine {

// Why containers cannot be built on id-mapped mounts there, if they cannot. It makes and removes
// the folder.
[[nodiscard]] Result<> try_mapping(const fs::path& scratch, const Fd& mapping);

// What root holds while the engine runs.
class Confined {
 public:
  // Fills in the rest of `host`, which has its references and its program.
  [[nodiscard]] static Result<Confined> prepare(HostSide& host,
                                                const std::optional<IdRange>& sudo_ids);

  // Runs `body` as the engine's root, below the job's first process. It keeps only the descriptors
  // `kept`, and is given the network for JobEngine or what went wrong last.
  [[nodiscard]] Result<> start(const HostSide& host, std::vector<int> kept,
                               const std::function<int(Result<Fd>)>& body) const;

 private:
  Confined() = default;

  [[nodiscard]] Result<> join_network(const HostSide& host);
  [[nodiscard]] Result<> make_view(HostSide& host) const;

  IdRange ids_;
  Fd network_;
  Fd users_;
  // For a job that has the host's network itself.
  Result<PrivateNetwork> uplink_ = fail("it has the job's");
};

// The host's number for an id of the engine. `own` is the job's user or group.
[[nodiscard]] uid_t host_id(const HostSide& host, uid_t own, uid_t id);

}  // namespace gpu_runner::engine
