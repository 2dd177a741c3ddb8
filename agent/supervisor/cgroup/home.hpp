// Chooses, in each hierarchy that a job needs, the cgroup below which the job's own is made.
#pragma once

#include <vector>

#include "agent/supervisor/cgroup/hierarchy.hpp"

namespace gpu_runner::cgroups {

struct Home {
  Hierarchy hierarchy;
  fs::path name;
};

// Version 2 comes first, with its controllers switched on as far as that is possible. The names
// are all the same where they can be, because a container engine takes one for all hierarchies.
[[nodiscard]] std::vector<Home> find_homes();

// Lets the children of a version 2 cgroup use the controllers that limit jobs. False if it has one
// that it cannot pass on.
bool pass_on_controllers(const fs::path& folder);

// Makes the cgroup and its missing parents, fit to take processes.
[[nodiscard]] Result<> make_cgroup(const Hierarchy& hierarchy, const fs::path& folder);

}  // namespace gpu_runner::cgroups
