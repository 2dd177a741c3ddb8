// The mounts of a container that is being created.
#pragma once

#include "agent/container/gate/api/gate.hpp"

namespace gpu_runner::gate {

// The sources are judged first, so that a refusal comes before any pull. How they show depends on
// the image's user.
class PendingMounts {
 public:
  explicit PendingMounts(Gate& gate) : gate_(gate) {}
  PendingMounts(const PendingMounts&) = delete;
  PendingMounts& operator=(const PendingMounts&) = delete;
  ~PendingMounts();

  // Puts the verdict's mounts into its host_config and config. `client` is the asking socket.
  [[nodiscard]] Answer<> prepare(Verdict& verdict, int client);
  // `user` is as in `docker run --user`.
  [[nodiscard]] Answer<> show(const Value& image, const std::string& user);
  // The caller owns the places from then on.
  [[nodiscard]] std::vector<Bind> release() { return std::exchange(binds_, {}); }

 private:
  [[nodiscard]] Answer<> add_mirrors(const Verdict& verdict);
  [[nodiscard]] Answer<> add_certificates(Verdict& verdict);
  [[nodiscard]] Answer<> add_bind(const MountRequest& mount, Verdict& verdict);
  [[nodiscard]] Answer<> add(BindSource source, const fs::path& target);

  Gate& gate_;
  std::vector<BindSource> sources_;
  std::vector<Bind> binds_;
};

// For a container that has gone: drops it from the job's holdings and releases its mounts.
void forget_container(Gate& gate, const std::string& id);

}  // namespace gpu_runner::gate
