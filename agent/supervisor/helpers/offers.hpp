// Root's part of the services that then run as the store's user or the job's: it makes the socket,
// opens what the service could not reach, and gives up root.
#pragma once

#include <vector>

#include "agent/contract/entry_points.hpp"
#include "agent/supervisor/helpers/side_service.hpp"
#include "agent/supervisor/sandbox/sandbox.hpp"

namespace gpu_runner {

// The references must outlive the services.
struct Offers {
  const EntryPoints& entry;
  const HostSpec& spec;
  const JobPaths& paths;
  const Sandbox& sandbox;
  std::vector<SideService>& services;

  // A relay for each of PoolFeatures::host_ports. Call it before any other service takes a port.
  [[nodiscard]] Result<> host_ports() const;
  // Gives the port of the service for caches and artifacts, which is 0 if the job needs none.
  [[nodiscard]] Result<int> caches(const Fd& lookups) const;
  [[nodiscard]] Result<> compilers() const;
  // Gives the worker's end. The supervisor must hold that too, or its closing would start the
  // service.
  [[nodiscard]] Result<ToolsLine> tools() const;
};

}  // namespace gpu_runner
