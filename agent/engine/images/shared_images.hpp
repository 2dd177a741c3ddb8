// Gives a job's engine images from the node's store, instead of copies of its own.
#pragma once

#include "agent/engine/job_engine.hpp"
#include "agent/engine/proxy/exchange.hpp"

namespace gpu_runner::engine {

// For the process in front of the engine, and any number of its threads. None may hold a Use.
class SharedImages {
 public:
  explicit SharedImages(JobEngine& engine) : engine_(engine) {}

  // Once, before the engine's first start.
  void prepare();

  // Answers POST /images/create.
  [[nodiscard]] Result<> pull(Exchange& exchange);

  // For a name that a request uses and the engine lacks. Says whether the engine has it now,
  // because the operator has put it on the node.
  [[nodiscard]] Result<bool> look_up(const std::string& name);

  // Refuses what the pool's container_images does not list.
  [[nodiscard]] Result<> check_allowed(const std::string& name) const;

 private:
  JobEngine& engine_;
};

// For root's process of an Errand::image.
void serve_image_errand(const HostSide& host, Fd line);

}  // namespace gpu_runner::engine
