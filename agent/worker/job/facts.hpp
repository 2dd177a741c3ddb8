// What is the same for every step of a job: contexts, switches and the base of the environment.
#pragma once

#include "agent/contract/paths.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner {

class JobFacts {
 public:
  JobFacts(const HostSpec& host, const WorkerSpec& spec, const JobPaths& paths,
           fs::path engine_socket);

  [[nodiscard]] const HostSpec& host() const { return host_; }
  [[nodiscard]] const WorkerSpec& spec() const { return spec_; }
  // Empty without an engine.
  [[nodiscard]] const fs::path& engine_socket() const { return engine_socket_; }
  [[nodiscard]] const JobPaths& paths() const { return paths_; }
  // The job's contexts, with the runner's part of `github`, and `runner`.
  [[nodiscard]] const Object& contexts() const { return contexts_; }
  [[nodiscard]] const Value& github() const { return contexts_["github"]; }

  // The lowest layer of each step's environment.
  [[nodiscard]] const Environment& host_environment() const { return environment_; }
  [[nodiscard]] std::string host_variable(std::string_view name) const;
  // What tools need to know of the kept caches, in containers too.
  [[nodiscard]] Environment cache_variables() const;
  [[nodiscard]] bool flag(std::string_view name) const;
  // Step debugging.
  [[nodiscard]] bool debugging() const { return debugging_; }

  // Makes the temporary folder and event.json anew, as a step may have changed them.
  [[nodiscard]] Result<> restore_files() const;
  // Writes the settings that tools need in the job's homes.
  [[nodiscard]] Result<> write_settings() const;
  // Only Docker's client can give BuildKit a proxy, and it takes that from its settings in `home`.
  [[nodiscard]] Result<> tell_docker_the_proxy(const fs::path& home) const;

 private:
  [[nodiscard]] bool keeps_caches() const;
  [[nodiscard]] fs::path event_file() const;
  [[nodiscard]] Object runner_context() const;
  // The node's and the forge's, and all that steps would trust without them.
  [[nodiscard]] std::string certificate_bundle() const;
  void complete_environment();

  const HostSpec& host_;
  const WorkerSpec& spec_;
  const JobPaths& paths_;
  fs::path engine_socket_;
  bool debugging_;
  Object contexts_;
  Environment environment_;
  std::string event_json_;
  // For Node.js, which takes one file of further certificates.
  std::string certificates_;
};

}  // namespace gpu_runner
