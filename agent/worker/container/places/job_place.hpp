// The job's container as the place of its steps.
#pragma once

#include <map>
#include <mutex>

#include "agent/common/engine/client.hpp"
#include "agent/worker/container/places/layout.hpp"
#include "agent/worker/job/facts.hpp"
#include "agent/worker/job/place.hpp"

namespace gpu_runner::container {

class JobPlace final : public Place {
 public:
  // Who chose the image. A workflow that names none expects bash, as on the node.
  enum class Choice { workflow, pool };

  JobPlace(const JobFacts& facts, Choice choice);

  // Makes the request that of a container which waits for steps.
  [[nodiscard]] Result<> prepare(Request& request) const;
  // Learns what the running container offers. Until then no step can run.
  [[nodiscard]] Result<> enter(const Client& client, const std::string& id);

  const Environment& environment() const override { return environment_; }
  bool prefers_bash() const override { return prefers_bash_; }
  bool uses_musl() const override { return uses_musl_; }
  StepPaths paths() const override;
  Result<fs::path> find(std::string_view program, std::string_view search_path) override;
  Result<fs::path> adopt(const fs::path& program) override;
  Result<int> run(const Command& command, const OutputSink& output,
                  const StopCheck& should_stop) override;
  Result<std::unique_ptr<Interactive>> start_interactive(const Command& command,
                                                         std::optional<Window> window) override;
  void kill_marked(const std::string& mark) override;
  std::string address() const override { return address_; }

 private:
  [[nodiscard]] Command translate(const Command& command) const;
  // For calls that are too short to be worth cancelling.
  [[nodiscard]] Result<Client> quick_client() const;

  const JobFacts& facts_;
  Layout layout_;
  std::string id_;
  std::string address_;
  Environment environment_;
  bool prefers_bash_;
  bool uses_musl_ = false;
  bool runs_as_root_ = true;
  std::mutex mutex_;
  // By name and search path. Asking the container would double the cost of a step.
  std::map<std::pair<std::string, std::string>, fs::path> programs_;
};

}  // namespace gpu_runner::container
