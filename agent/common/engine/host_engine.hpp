// The host's own Docker or Podman. A job's engine runs its programs. A job without a sandbox uses
// it as it is, and this removes what such a job has made there, also after its supervisor or the
// daemon was killed. Everything here blocks, and costs nothing for any other job.
#pragma once

#include <string>

#include "config/settings.hpp"
#include "support/files.hpp"

namespace gpu_runner::engine {

enum class Kind { docker, podman };

struct Program {
  Kind kind = Kind::docker;
  // Of dockerd or podman.
  fs::path path;
};

// Where an engine and its helpers are looked for.
[[nodiscard]] std::string engine_search_path();

// It only looks at files, so every job can ask.
[[nodiscard]] Result<Program> find_engine(EngineSetting choice);

// DOCKER_HOST if that is set, else the first of the usual sockets. Empty if there is none.
[[nodiscard]] fs::path find_host_socket();

// On containers, networks and volumes. Its value is the job's token.
constexpr std::string_view job_label = "gpu-runner.job";

// Holds the job's socket, and the record by which its leftovers are found.
[[nodiscard]] fs::path socket_folder(const fs::path& job_folder);
[[nodiscard]] fs::path socket_on_host(const fs::path& job_folder);

// Before the job makes anything. Gives its token.
[[nodiscard]] Result<std::string> write_record(const fs::path& job_folder, const fs::path& engine);
[[nodiscard]] bool has_leftovers(const fs::path& job_folder);

// The part that must be done before the job's GPUs go to another.
[[nodiscard]] Result<> remove_containers(const fs::path& job_folder);

// A job of release 0.1 has mounts in socket_folder(). This must have worked before any of the job's
// folders is deleted.
[[nodiscard]] Result<> remove_mounts(const fs::path& job_folder);

// All of it, and socket_folder(). After an error the record stays for another try.
[[nodiscard]] Result<> remove_leftovers(const fs::path& job_folder);

}  // namespace gpu_runner::engine
