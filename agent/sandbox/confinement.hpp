// How a job is held to its resources, beyond what its version 2 cgroup does by itself.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/sandbox/resources.hpp"
#include "support/error.hpp"

namespace gpu_runner {

struct Confinement {
  // Whether a job must rather fail than run with a gap.
  bool required = false;
  // The folders of the cgroups that the job's first process has to join by itself.
  std::vector<std::string> v1_cgroups;
  bool cgroup_limits_processes = false;
  // The runner's own files, which the job sees empty.
  std::vector<std::string> hidden_files;
  // The pool's, by path.
  std::map<std::string, std::string> files;
  // What is not enforced and why, for the job's log.
  std::vector<std::string> gaps;
};

[[nodiscard]] Value encode_confinement(const Confinement& confinement);
[[nodiscard]] Confinement decode_confinement(const Value& encoded);

// The error, for required isolation, unless there are no gaps.
[[nodiscard]] Result<> refuse_gaps(const std::vector<std::string>& gaps);

struct AgentSpec;

// The oom_score_adj of the job's processes, in containers too.
[[nodiscard]] int oom_score(const AgentSpec& spec);

// For the job's first process, while it has the runner's rights and no threads: joins the cgroups,
// and takes on the job's CPUs and ulimits.
[[nodiscard]] Result<> confine_process(const AgentSpec& spec);

}  // namespace gpu_runner
