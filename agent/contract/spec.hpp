// Everything that an agent needs to run one job. It holds secrets, so it travels in memory only.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "agent/cache/spec.hpp"
#include "agent/checkout/options.hpp"
#include "agent/container/setup.hpp"
#include "agent/debug/spec.hpp"
#include "agent/sandbox/confinement.hpp"
#include "agent/sandbox/pool_features.hpp"
#include "agent/sandbox/resources.hpp"
#include "protocol/job/job.hpp"
#include "support/process.hpp"

namespace gpu_runner {

struct SandboxSpec {
  bool enabled = false;
  // Owns the store and the caches, and is the group of all jobs. The jobs' ids follow it.
  uid_t store_uid = 0;
  int job_uids = 0;
  // For the lease's device nodes.
  std::vector<gid_t> groups;
  std::vector<std::string> exposed;
  // The version 2 cgroup for the job's processes; empty where there is none.
  fs::path cgroup;
  Confinement confinement;
};

struct CcacheSpec {
  bool enabled = false;
  std::vector<std::string> compilers;
  // The fleet's, in ccache's notation; empty for none.
  std::string remote_storage;
};

struct AgentSpec {
  Job job;
  std::string runner_name;
  // For the log: the pool and the GPUs.
  std::vector<std::string> lease_description;
  fs::path state_folder;
  fs::path job_folder;
  SandboxSpec sandbox;
  JobResources resources;
  CacheSpec cache;
  PoolFeatures features;
  debug::Spec debug;
  container::Setup containers;

  // What a step's environment starts from: the official runner's "host environment".
  Environment environment;
  // The certificates of network.ca_file, which steps and containers trust too.
  std::string node_ca_pem;
  std::chrono::milliseconds stop_grace{};
  std::chrono::milliseconds cancel_timeout{};
  std::string started_hook;
  std::string completed_hook;
  CcacheSpec ccache;
  std::string node20;
  std::string node24;
  std::string node_mirror;
  CheckoutOptions checkout;

  // The keeper adds the rest, so it is not encoded.

  // The ports of the runner's services on the job's loopback.
  std::vector<int> service_ports;
  // The job's own socket to the container engine, as the job sees it; empty without an engine.
  fs::path engine_socket;
};

[[nodiscard]] std::string encode_spec(const AgentSpec& spec);
[[nodiscard]] Result<AgentSpec> decode_spec(std::string_view text);

}  // namespace gpu_runner
