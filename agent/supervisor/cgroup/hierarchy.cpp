#include "agent/supervisor/cgroup/hierarchy.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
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

struct Mount {
  bool v2 = false;
  fs::path top;
  fs::path folder;
  std::vector<std::string> options;
};

// Newest first, because a mount may cover an older one.
std::vector<Mount> find_mounts() {
  std::vector<Mount> mounts;
  for (const auto& line : split(read_file("/proc/self/mountinfo").value_or(""), '\n')) {
    if (!contains(line, " - cgroup")) continue;
    const auto fields = split(line, ' ');
    if (fields.size() < 10 || !fields[4].starts_with("/sys/fs/cgroup")) continue;
    const bool v2 = contains(line, " - cgroup2 ");
    struct statfs seen{};
    if (::statfs(fields[4].c_str(), &seen) != 0) continue;
    if (seen.f_type != (v2 ? CGROUP2_SUPER_MAGIC : CGROUP_SUPER_MAGIC)) continue;
    mounts.push_back({v2, fields[3], fields[4], split(fields.back(), ',')});
  }
  std::ranges::reverse(mounts);
  return mounts;
}

fs::path rebase(const fs::path& path, const fs::path& from, const fs::path& to) {
  const fs::path rest = path.lexically_relative(from);
  return rest == "." ? to : to / rest;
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

bool Hierarchy::has(std::string_view controller) const {
  return std::ranges::count(controllers, controller) > 0;
}

fs::path Hierarchy::folder_of(const fs::path& name) const {
  return rebase(name, top, mount);
}

fs::path Hierarchy::name_of(const fs::path& folder) const {
  return rebase(folder, mount, top);
}

std::vector<Hierarchy> find_hierarchies() {
  const auto mounts = find_mounts();
  std::vector<Hierarchy> found;
  for (const auto& line : split(read_file("/proc/self/cgroup").value_or(""), '\n')) {
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const auto controllers = split(line.substr(first + 1, second - first - 1), ',');
    const fs::path own = line.substr(second + 1);
    const auto mount = std::ranges::find_if(mounts, [&](const Mount& each) {
      const bool same =
          controllers.empty() ? each.v2 : std::ranges::count(each.options, controllers[0]) > 0;
      return same && !contains(each.top.string(), "/..") && is_within(own, each.top);
    });
    if (mount == mounts.end()) continue;
    found.insert(mount->v2 ? found.begin() : found.end(),
                 {controllers, mount->folder, mount->top, own});
  }
  return found;
}

std::vector<fs::path> subtree(const fs::path& folder) {
  std::vector<fs::path> found;
  if (is_folder(folder)) found.push_back(folder);
  for (std::size_t next = 0; next < found.size(); ++next) {
    std::error_code error;
    for (fs::directory_iterator entry(found[next], error); entry != fs::directory_iterator();
         entry.increment(error)) {
      if (entry->is_directory(error)) found.push_back(entry->path());
    }
  }
  std::ranges::reverse(found);
  return found;
}

std::string read_value(const fs::path& file) {
  return std::string(trim(read_file(file).value_or("")));
}

std::uint64_t read_counter(const fs::path& file, std::string_view key) {
  for (const auto& line : split(read_value(file), '\n')) {
    const auto words = split(line, ' ');
    if (words.size() != 2 || words[0] != key) continue;
    return static_cast<std::uint64_t>(parse_integer(words[1]).value_or(0));
  }
  return 0;
}

Result<> write_value(const fs::path& file, std::string_view value) {
  TRY_ASSIGN(const Fd control, open_file(file, O_WRONLY));
  if (::write(control.get(), value.data(), value.size()) >= 0) return {};
  return fail_errno("cannot write '{}' to {}", value, file.string());
}

}  // namespace gpu_runner::cgroups
