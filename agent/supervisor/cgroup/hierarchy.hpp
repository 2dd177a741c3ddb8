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

}  // namespace gpu_runner::cgroups
