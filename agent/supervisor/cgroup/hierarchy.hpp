// The mounted cgroup hierarchies, of either version, and this process's place in each.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::cgroups {

// A cgroup's name is its path in /proc/self/cgroup, which is also what a container engine takes.
struct Hierarchy {
  // Those of a version 1 hierarchy; none for version 2.
  std::vector<std::string> controllers;
  fs::path mount;
  // The name of the cgroup at `mount`. In a container that may be below the hierarchy's root.
  fs::path top;
  fs::path own;

  [[nodiscard]] bool is_v2() const { return controllers.empty(); }
  [[nodiscard]] bool has(std::string_view controller) const;
  [[nodiscard]] fs::path folder_of(const fs::path& name) const;
  [[nodiscard]] fs::path name_of(const fs::path& folder) const;
};

// Version 2 comes first.
[[nodiscard]] std::vector<Hierarchy> find_hierarchies();

// Every cgroup from `folder` down, children before their parent.
[[nodiscard]] std::vector<fs::path> subtree(const fs::path& folder);

// Without the line break; empty if the file is missing.
[[nodiscard]] std::string read_value(const fs::path& file);
// From a file of "key number" lines; 0 if either is missing.
[[nodiscard]] std::uint64_t read_counter(const fs::path& file, std::string_view key);
[[nodiscard]] Result<> write_value(const fs::path& file, std::string_view value);

// Chooses, in each hierarchy that a job needs, the cgroup below which the job's own is made.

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
