#include "agent/supervisor/cgroup/home.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "agent/common/system/fork.hpp"
#include "support/text.hpp"

namespace gpu_runner::cgroups {
namespace {

constexpr std::array limiting_controllers{"cpuset", "memory", "pids"};
constexpr std::string_view own_leaf = "gpu-runner";

std::vector<std::string> controllers_to_pass_on(const fs::path& folder) {
  const auto available = split(read_value(folder / "cgroup.controllers"), ' ');
  std::vector<std::string> missing;
  for (const std::string controller : limiting_controllers) {
    if (std::ranges::count(available, controller) > 0) missing.push_back("+" + controller);
  }
  if (missing.empty()) return missing;
  for (const auto& controller : split(read_value(folder / "cgroup.subtree_control"), ' ')) {
    std::erase(missing, "+" + controller);
  }
  return missing;
}

bool has_limits(const fs::path& folder) {
  const std::string memory = read_value(folder / "memory.max");
  return (!memory.empty() && memory != "max") || !read_value(folder / "cpuset.cpus").empty();
}

// The runner has helpers: the monitor and the preforked agent.
bool are_all_ours(const std::vector<std::string>& processes) {
  const auto ours =
      find_processes([self = ::getpid()](const ProcessInfo& each) { return each.id == self; });
  return std::ranges::all_of(processes, [&](const std::string& id) {
    return std::ranges::count(ours, parse_integer(id).value_or(0)) > 0;
  });
}

void move_to_leaf(const fs::path& folder, const std::vector<std::string>& processes) {
  ::mkdir((folder / own_leaf).c_str(), 0755);
  for (const auto& process : processes) {
    std::ignore = write_value(folder / own_leaf / "cgroup.procs", process);
  }
}

// Below the root, a cgroup has either processes or controllers for its children. So jobs go beside
// the runner, which also lets systemd start a new runner while they go on. Where that would lead
// out of a container or of the operator's limits, the runner moves down instead.
fs::path find_v2_home(const Hierarchy& hierarchy) {
  const fs::path own = hierarchy.folder_of(hierarchy.own);
  const bool is_top = own == hierarchy.mount;
  const bool parent_has_more = !is_top && !controllers_to_pass_on(own.parent_path()).empty();
  if (!parent_has_more && controllers_to_pass_on(own).empty()) {
    pass_on_controllers(own);
    return hierarchy.own;
  }
  if (!is_top && !has_limits(own) && pass_on_controllers(own.parent_path())) {
    return hierarchy.own.parent_path();
  }
  const bool is_root = !path_exists(own / "cgroup.type");
  const auto processes = split(read_value(own / "cgroup.procs"), '\n');
  if (!is_root && (is_top || are_all_ours(processes))) move_to_leaf(own, processes);
  pass_on_controllers(own);
  return hierarchy.own;
}

bool is_needed(const Hierarchy& hierarchy, bool has_v2) {
  const auto has = [&](const char* controller) { return hierarchy.has(controller); };
  return std::ranges::any_of(limiting_controllers, has) || has("devices") || has("cpu") ||
         (!has_v2 && has("cpuacct"));
}

}  // namespace

std::vector<Home> find_homes() {
  const auto hierarchies = find_hierarchies();
  std::vector<Home> homes;
  fs::path deepest = "/";
  for (const auto& hierarchy : hierarchies) {
    if (!hierarchy.is_v2() && !is_needed(hierarchy, hierarchies[0].is_v2())) continue;
    homes.push_back({hierarchy, hierarchy.is_v2() ? find_v2_home(hierarchy) : hierarchy.own});
    if (is_within(homes.back().name, deepest)) deepest = homes.back().name;
  }
  // Going further down leaves no limit that applies to the runner.
  for (auto& home : homes) {
    if (is_within(deepest, home.name)) home.name = deepest;
  }
  return homes;
}

// In one write: with `pids` alone, a cgroup that has processes would become one of threads.
bool pass_on_controllers(const fs::path& folder) {
  const auto missing = controllers_to_pass_on(folder);
  const fs::path control = folder / "cgroup.subtree_control";
  if (!missing.empty() && !write_value(control, join(missing, " "))) return false;
  // Apart, because the kernel may refuse this one for a real-time process elsewhere. Only a cgroup
  // that passes on `memory` is sure to have no processes.
  const auto passed = split(read_value(control), ' ');
  if (std::ranges::count(passed, "memory") > 0 && std::ranges::count(passed, "cpu") == 0) {
    std::ignore = write_value(control, "+cpu");
  }
  return true;
}

Result<> make_cgroup(const Hierarchy& hierarchy, const fs::path& folder) {
  const fs::path parent = folder.parent_path();
  if (!is_folder(parent)) TRY(make_cgroup(hierarchy, parent));
  if (hierarchy.is_v2() && parent != hierarchy.folder_of(hierarchy.own)) {
    pass_on_controllers(parent);
  }
  if (::mkdir(folder.c_str(), 0755) != 0 && errno != EEXIST) {
    return fail_errno("cannot create the cgroup {}", folder.string());
  }
  if (!hierarchy.has("cpuset")) return {};
  // A version 1 cpuset starts empty.
  TRY(write_value(folder / "cpuset.cpus", read_value(parent / "cpuset.cpus")));
  return write_value(folder / "cpuset.mems", read_value(parent / "cpuset.mems"));
}

}  // namespace gpu_runner::cgroups
