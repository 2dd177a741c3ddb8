// What the handlers of one job's requests share.
#pragma once

#include <atomic>
#include <optional>

#include "agent/container/gate/api/exchange.hpp"
#include "agent/container/gate/api/holdings.hpp"
#include "agent/container/gate/host/stage.hpp"
#include "agent/container/gate/judge/judge.hpp"

namespace gpu_runner::gate {

class Gate {
 public:
  Gate(JobView its_job, const fs::path& engine_socket);

  // The first call asks the engine what it is.
  [[nodiscard]] Answer<Terms> terms();
  // A copy of what the job holds under this name or id.
  [[nodiscard]] Answer<Container> container(std::string_view reference);
  // The client's labels and the job's.
  [[nodiscard]] Object labels(const Value& asked) const;
  // The client's filters, with the engine's names for the job's things.
  [[nodiscard]] Answer<Object> filters_of(const Exchange& exchange) const;

  const JobView job;
  const Engine engine;
  const std::string token;
  // Of the engine's names for the job's containers, networks and volumes.
  const std::string prefix;
  Stage stage;
  Guarded<Holdings> holdings;
  // For what is made once, at the first need.
  std::mutex making_network;
  std::string private_network_mode;

  std::atomic<int> builds = 0;

 private:
  std::mutex asking_;
  std::optional<Terms> terms_;
};

// `name` is the part of the path that the route leaves open.
struct Request {
  Gate& gate;
  Exchange& exchange;
  std::string name;
};

[[nodiscard]] Query as_query(const Object& filters);

// Answers requests until the connection ends.
void serve_client(Gate& gate, Fd connection);

}  // namespace gpu_runner::gate
