#include "agent/supervisor/cgroup/job_cgroup.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "agent/contract/spec.hpp"
#include "agent/supervisor/cgroup/hierarchy.hpp"
#include "agent/supervisor/cgroup/limits.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace cgroups;

// A hierarchy that cannot be written to is left out, and its limits are then reported as missing.
Result<std::vector<Member>> make_members(std::string_view name, const JobResources& resources) {
  const bool has_cpus = !resources.cpus.empty() || !resources.numa_nodes.empty();
  std::vector<Member> members;
  Result<> made = fail("no cgroup hierarchy is mounted below /sys/fs/cgroup");
  for (const auto& [hierarchy, home] : find_homes()) {
    if (!has_cpus && hierarchy.controllers == std::vector<std::string>{"cpuset"}) continue;
    const fs::path folder = hierarchy.folder_of(home) / name / "job";
    made = make_cgroup(hierarchy, folder);
    if (made) members.push_back({hierarchy, folder});
  }
  if (members.empty()) TRY(made);
  return members;
}

Result<> make_leaves(const Member& member) {
  TRY(make_cgroup(member.hierarchy, member.folder.parent_path() / "agent"));
  TRY(make_cgroup(member.hierarchy, member.folder / "steps"));
  // Runtimes that size their heap by the limit look for it in their own cgroup only.
  if (const auto limit = read_value(member.folder / "memory.max"); !limit.empty()) {
    std::ignore = write_value(member.folder / "steps/memory.max", limit);
  }
  return {};
}

// Whether there was any.
bool kill_processes(const fs::path& folder) {
  if (const auto events = read_value(folder / "cgroup.events"); !events.empty()) {
    if (!contains(events, "populated 1")) return false;
    // Linux has this file from 5.14 on.
    if (write_value(folder / "cgroup.kill", "1")) return true;
  }
  bool found = false;
  for (const auto& cgroup : subtree(folder)) {
    for (const auto& line : split(read_value(cgroup / "cgroup.procs"), '\n')) {
      found = true;
      // A process outside this pid namespace is listed as 0.
      const auto id = static_cast<pid_t>(parse_integer(line).value_or(0));
      if (id > 0) ::kill(id, SIGKILL);
    }
  }
  return found;
}

Result<JobCgroup> make_job_cgroup(std::string_view name, const JobResources& resources,
                                  SandboxSpec& sandbox) {
  TRY_ASSIGN(const auto members, make_members(name, resources));
  JobCgroup cgroup(members.front().folder.parent_path());
  const AppliedLimits applied = apply_limits(members, resources);
  if (members.front().hierarchy.is_v2()) {
    if (const auto made = make_leaves(members.front()); !made) {
      std::ignore = cgroup.remove();
      return Failure(made.error());
    }
    sandbox.cgroup = members.front().folder / "steps";
  }
  Confinement& confinement = sandbox.confinement;
  for (const auto& member : members) {
    if (!member.hierarchy.is_v2()) confinement.v1_cgroups.push_back(member.folder);
  }
  confinement.cgroup_limits_processes = applied.limits_processes;
  confinement.gaps.insert(confinement.gaps.end(), applied.gaps.begin(), applied.gaps.end());
  return cgroup;
}

}  // namespace

Result<JobCgroup> JobCgroup::create(std::string_view name, const JobResources& resources,
                                    SandboxSpec& sandbox) {
  auto cgroup = make_job_cgroup(name, resources, sandbox);
  if (cgroup) return cgroup;
  sandbox.confinement.gaps.push_back(
      "the device filter behind the private /dev, and limits on CPUs and memory, because " +
      cgroup.error().message);
  return cgroup;
}

std::vector<fs::path> JobCgroup::folders() const {
  const auto hierarchies = folder_.empty() ? std::vector<Hierarchy>() : find_hierarchies();
  const auto first = std::ranges::find_if(
      hierarchies, [&](const Hierarchy& each) { return is_within(folder_, each.mount); });
  if (first == hierarchies.end()) return {};
  const fs::path name = first->name_of(folder_);
  std::vector<fs::path> found;
  for (const auto& hierarchy : hierarchies) {
    for (const fs::path& candidate : {name, hierarchy.own / name.filename()}) {
      if (!is_folder(hierarchy.folder_of(candidate))) continue;
      found.push_back(hierarchy.folder_of(candidate));
      break;
    }
  }
  return found;
}

fs::path JobCgroup::for_agent() const {
  return !folder_.empty() && is_folder(folder_ / "agent") ? folder_ / "agent" : fs::path();
}

bool JobCgroup::kill_all(std::chrono::seconds limit) const {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (const auto& folder : folders()) {
    while (kill_processes(folder)) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  return true;
}

Result<> JobCgroup::remove() const {
  Result<> removed;
  for (const auto& folder : folders()) {
    for (const auto& cgroup : subtree(folder)) {
      if (::rmdir(cgroup.c_str()) == 0 || errno == ENOENT || !removed) continue;
      removed = fail_errno("cannot remove the cgroup {}", cgroup.string());
    }
  }
  return removed;
}

}  // namespace gpu_runner
