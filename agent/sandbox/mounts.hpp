// Mounts that are prepared first and attached later, maybe in another namespace or once their
// source is hidden.
#pragma once

#include "agent/sandbox/user.hpp"

namespace gpu_runner {

enum class MountAccess { read_only, writable };

class DetachedMount {
 public:
  // Of a folder with the mounts below it, or of a file. Setuid bits and devices have no effect.
  [[nodiscard]] static Result<DetachedMount> of(const fs::path& source, MountAccess access);

  // Shows the files of one user as another's, and stores that other's as the first's. False where
  // the file system cannot.
  bool map_owner(const Fd& mapping);

  // Makes `target` first if it is missing.
  [[nodiscard]] Result<> attach(const fs::path& target) const;

 private:
  explicit DetachedMount(Fd tree) : tree_(std::move(tree)) {}

  Fd tree_;
};

// For map_owner(); empty where user namespaces are switched off.
[[nodiscard]] Fd make_owner_mapping(const User& stored, const User& shown);

// Keeps this namespace's mounts from reaching the host. The host's still arrive.
[[nodiscard]] Result<> stop_propagation();

[[nodiscard]] Result<> mount_new(const char* type, const fs::path& target, const char* options);

}  // namespace gpu_runner
