#include "daemon/node/agent_spec.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "agent/common/system/proxy_variables.hpp"
#include "agent/contract/parked.hpp"
#include "agent/contract/paths.hpp"
#include "agent/services/cache/s3/bucket.hpp"
#include "agent/supervisor/sandbox/sandbox.hpp"
#include "config/show.hpp"
#include "daemon/gpu/lease_access.hpp"
#include "daemon/node/disk/kept_caches.hpp"
#include "daemon/node/isolation.hpp"
#include "daemon/node/pool_features.hpp"
#include "daemon/node/pool_limits.hpp"
#include "daemon/queue/queue.hpp"
#include "protocol/http/node_network.hpp"
#include "protocol/job/trust.hpp"
#include "support/crypto.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// What steps get of the runner's own environment: locale, proxies, certificates, toolchains and
// the official runner's switches. The rest may hold the operator's credentials.
// clang-format off
constexpr auto inherited_names = std::to_array<std::string_view>({
    "PATH", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH",
    "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
    "JAVA_HOME", "ANT_HOME", "M2_HOME", "ANDROID_HOME", "ANDROID_SDK_ROOT", "GRADLE_HOME",
    "NVM_BIN", "NVM_PATH", "PERL5LIB", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH",
    "ACTIONS_ALLOW_UNSECURE_COMMANDS", "ACTIONS_ALLOW_UNSECURE_STOPCOMMAND_TOKENS",
    "ACTIONS_ALLOW_USE_UNSECURE_NODE_VERSION", "FORCE_JAVASCRIPT_ACTIONS_TO_NODE24",
    "ACTIONS_RUNNER_ALLOW_ARTIFACTS_FILE", "ACTIONS_RUNNER_HOOK_JOB_STARTED",
    "ACTIONS_RUNNER_HOOK_JOB_COMPLETED", "GITHUB_ACTIONS_RUNNER_ISSUE_MATCHER_TIMEOUT",
    "PIPELINE_JOB_OOMSCOREADJ"});
// clang-format on

Environment base_environment(const JobSettings& job) {
  Environment environment = inherited_environment();
  if (!job.path.empty()) environment["PATH"] = job.path;
  environment.emplace("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
  for (const auto& [name, value] : job.env) {
    environment[name] = value;
  }
  return environment;
}

std::string hook_script(const std::string& setting, const Environment& environment,
                        std::string_view variable) {
  const auto found = environment.find(variable);
  const std::string script =
      setting.empty() && found != environment.end() ? found->second : setting;
  return script.empty() ? script : fs::absolute(script).string();
}

Result<SandboxSpec> make_sandbox(const SandboxSettings& settings, const WorkerSpec& worker) {
  if (settings.isolation == Isolation::none) return SandboxSpec();
  SandboxSpec sandbox{.enabled = ::geteuid() == 0,
                      .store_uid = static_cast<uid_t>(settings.first_uid),
                      .job_uids = settings.uid_count - 1,
                      .exposed = settings.expose};
  if (sandbox.enabled) TRY(check_sandbox_support());
  for (const auto& path : sandbox.exposed) {
    if (path_exists(path)) continue;
    return bad_input(
        "sandbox.expose names {}, which does not exist; create it or remove it from "
        "the setting",
        path);
  }
  // What the settings tell a job to run must be there for it, wherever it lies.
  for (const auto& path :
       {worker.started_hook, worker.completed_hook, worker.actions.node20, worker.actions.node24}) {
    if (path_exists(path)) sandbox.exposed.push_back(path);
  }
  return sandbox;
}

Result<> check_bucket(const CacheSettings& cache) {
  if (cache.s3_url.empty()) return {};
  if (cache.s3_credentials_file.empty()) {
    return bad_input("cache.s3_url needs cache.s3_credentials_file; set both or neither");
  }
  const auto credentials = actions_cache::read_s3_credentials(cache.s3_credentials_file);
  if (!credentials) return bad_input("cache.s3_credentials_file: {}", credentials.error().message);
  return {};
}

// Of "scheme://[user:]password@host|bearer-token=token".
std::vector<std::string> secrets_in(const std::string& storage) {
  constexpr std::string_view token_key = "bearer-token=";
  std::vector<std::string> secrets;
  for (const auto& part : split(storage, '|')) {
    if (part.starts_with(token_key)) secrets.push_back(part.substr(token_key.size()));
    const auto start = part.find("://");
    const auto end = part.rfind('@');
    if (start == std::string::npos || end == std::string::npos || end < start) continue;
    const std::string login = part.substr(start + 3, end - start - 3);
    secrets.push_back(login.substr(login.find(':') + 1));
  }
  return secrets;
}

CcacheSpec make_ccache_spec(const CcacheSettings& settings) {
  CcacheSpec ccache{settings.enabled, settings.compilers};
  ccache.compilers.insert(ccache.compilers.end(),
                          {"cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc"});
  // It adds flags that the launcher would not see, to a call of clang that the launcher does see.
  std::erase(ccache.compilers, "hipcc");
  return ccache;
}

// A pull request never learns the address that can write, and a fork none at all.
void add_ccache_storage(WorkerSpec& worker, const JobIdentity& identity,
                        const CcacheSettings& settings) {
  const bool trusted = identity.trust_level == "branch";
  const std::string& storage = trusted ? settings.remote_storage : settings.pull_request_storage;
  // Whoever has an address can read all that is behind it, whatever its key.
  if (!settings.enabled || storage.empty() || !identity.sees_secrets) return;
  const bool writes = trusted && !has_own_secrets(worker.job);
  worker.ccache_storage = replace_all(storage, "{repository}", repository_hash(worker.job)) +
                          (writes ? "" : "|read-only=true");
  for (auto& secret : secrets_in(storage)) {
    worker.job.masks.push_back(std::move(secret));
  }
}

// A pool may give its jobs a login. What they fetch with it is not for pools without that login.
std::string suffix_for_logins(const PoolLimits& pool) {
  std::string logins;
  for (const auto* table : {&pool.env, &pool.files}) {
    for (const auto& [name, text] : *table) {
      if (may_hold_secret(name, text)) logins += fmt::format("{}={}\n", name, text);
    }
  }
  return logins.empty() ? "" : "+" + sha256_hex(logins).substr(0, 8);
}

void add_kept_caches(HostSpec& host, const PoolLimits& pool) {
  const CacheSettings& settings = host.cache.settings;
  // Without root, an overlay would hide the home from the host's engine and from other nodes.
  if (!settings.keep || !(host.sandbox.enabled || host.features.private_network)) return;
  const std::string suffix = suffix_for_logins(pool);
  for (const std::string& level : host.identity.readable_levels) {
    if (!suffix.empty()) host.kept.stacks.push_back(level + suffix);
    host.kept.stacks.push_back(level);
  }
  host.kept.folders = kept::folders_to_keep(settings);
  // So that no job displaces all that others have kept.
  for (const DiskUnit unit : disk_units) {
    host.kept.most.*unit /= host.identity.trust_level == "branch" ? 2 : 4;
  }
}

// What an official runner stores without an admission, such as an image, no other job finds.
void withhold_stores(HostSpec& host) {
  const std::string level = "pull-run-0";
  host.official.awaits_admission = true;
  host.identity = {.workspace_name = "repository",
                   .repository_key = "unknown-" + random_hex(16),
                   .trust_level = level,
                   .readable_levels = {level},
                   .uses_secrets = true};
  host.cache = {.settings = host.cache.settings};
}

// It ignores job.stop_grace: it takes up to ten seconds to stop a step, and must then report.
void allow_for_official_stop(HostSpec& host) {
  host.stop_grace = std::max<Milliseconds>(host.stop_grace, std::chrono::seconds(10));
  host.cancel_timeout = std::max<Milliseconds>(host.cancel_timeout, std::chrono::seconds(25));
}

// `run` has no second attempts.
bool starts_cold(const Job& job) {
  return wants_debugging(job) && (is_rerun(job) || !job.origin.local_repository.empty());
}

void explain_cold_start(AgentSpec& spec) {
  if (!spec.host.kept.starts_cold) return;
  spec.worker.lease_description.emplace_back(
      "The node's caches start empty, because debug logging is on.");
}

void add_gpus(AgentSpec& spec, const JobPaths& paths, const Machine& machine,
              const std::vector<Gpu>& gpus) {
  const bool are_hidden =
      spec.host.on_demand.enabled || (spec.host.sandbox.has_own_view() && !machine.simulated);
  const auto others = are_hidden ? OtherGpus::hidden : OtherGpus::visible;
  for (const auto& [name, value] : lease_environment(machine, gpus, others)) {
    spec.worker.environment[name] = value;
  }
  spec.host.sandbox.groups = lease_groups(gpus);
  std::set<std::string> models;
  for (const auto& gpu : gpus) {
    models.insert(gpu.name);
    spec.host.resources.gpus.push_back(
        {gpu.vendor == Vendor::nvidia ? "nvidia" : "amd", gpu.pci, gpu.uuid, gpu.devices});
    spec.worker.lease_description.push_back(
        fmt::format("GPU {}: {}{}", gpu.pci, gpu.name, machine.simulated ? " (simulated)" : ""));
  }
  spec.worker.environment["GPU_RUNNER_GPU_MODELS"] = join({models.begin(), models.end()}, ",");
  spec.host.resources.are_gpus_simulated = machine.simulated && !gpus.empty();
  if (spec.host.resources.are_gpus_simulated) {
    spec.worker.environment["GPU_RUNNER_SIMULATED_GPU"] = paths.simulated_gpu();
  }
}

// The first few stand for whichever it gets, and lose what is theirs alone.
void add_gpus_on_demand(AgentSpec& spec, const JobPaths& paths, const Grant& grant) {
  OnDemandSpec& on_demand = spec.host.on_demand;
  on_demand.enabled = true;
  for (const Gpu& gpu : grant.gpus) {
    for (const fs::path node : own_nodes(gpu)) {
      on_demand.node_names.push_back(node.filename());
    }
  }
  const std::vector<Gpu> first(grant.gpus.begin(), grant.gpus.begin() + grant.pool.gpus);
  const std::size_t lines = spec.worker.lease_description.size();
  add_gpus(spec, paths, grant.machine, first);
  for (std::size_t at = 0; at < first.size(); ++at) {
    const auto& own = on_demand.first_nodes.emplace_back(own_nodes(first[at]));
    LeasedGpu& gpu = spec.host.resources.gpus[at];
    std::erase_if(gpu.devices, [&](const auto& node) { return std::ranges::count(own, node) > 0; });
    gpu.pci = gpu.uuid = "";
  }
  Environment& environment = spec.worker.environment;
  environment["GPU_RUNNER_GPUS"] = "";
  if (first.front().vendor == Vendor::nvidia) environment["NVIDIA_VISIBLE_DEVICES"] = "all";
  spec.worker.lease_description.resize(lines);
  spec.worker.lease_description.push_back(
      fmt::format("GPUs: {} x {}{}, {}", first.size(), first.front().name,
                  grant.machine.simulated ? " (simulated)" : "",
                  on_demand.plan.steps.empty()
                      ? "from their first use to the job's end, as the job has no history yet"
                      : "while the job uses them"));
}

}  // namespace

Environment inherited_environment() {
  Environment environment = networked_environment();
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    return !name.starts_with("LC_") && std::ranges::count(inherited_names, name) == 0;
  });
  return environment;
}

Result<AgentSpec> make_common_spec(const Settings& settings, const fs::path& state_folder) {
  const JobSettings& job = settings.job;
  const Environment environment = base_environment(job);
  WorkerSpec worker{
      .runner_name = settings.node.name.empty() ? host_name() : settings.node.name,
      .environment = environment,
      .started_hook = hook_script(job.started_hook, environment, "ACTIONS_RUNNER_HOOK_JOB_STARTED"),
      .completed_hook =
          hook_script(job.completed_hook, environment, "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"),
      .actions = settings.actions};
  HostSpec host{.state_folder = state_folder,
                .features = {.first_sudo_uid = static_cast<uid_t>(settings.sandbox.first_sudo_uid)},
                .node_ca_pem = node_network().ca_pem,
                .stop_grace = job.stop_grace,
                .cancel_timeout = job.cancel_timeout,
                .checkout = settings.checkout,
                .cache = {.settings = settings.cache},
                .ccache = make_ccache_spec(settings.ccache),
                .containers = settings.containers,
                .image_budget = settings.node.image_budget,
                .debug = settings.debug,
                .official = {.timeout = settings.github.official_timeout}};
  TRY(check_bucket(settings.cache));
  TRY_ASSIGN(host.sandbox, make_sandbox(settings.sandbox, worker));
  TRY_ASSIGN(host.sandbox.confinement, make_confinement(settings));
  host.sandbox.user_namespace = plan_user_namespace(settings, environment);
  return AgentSpec{std::move(host), std::move(worker)};
}

AgentSpec spec_for_job(AgentSpec common, const CcacheSettings& ccache, Job job,
                       std::string runner_name) {
  auto& [host, worker] = common;
  job.origin.ca_pem += host.node_ca_pem;
  host.identity = identity_of(job);
  host.ca_pem = job.origin.ca_pem;
  host.time_limit = job.time_limit;
  host.cache = actions_cache::plan_cache(job, host.cache.settings, host.state_folder);
  host.official.release = job.flags[official_release_flag].string();
  if (host.official.is_used()) {
    withhold_stores(host);
    allow_for_official_stop(host);
  }
  host.kept.starts_cold = starts_cold(job);
  host.parking_record = debug::describe_for_parking(job);
  for (const auto& [name, value] : job.host_variables) {
    worker.environment[name] = value.string();
  }
  worker.job =
      host.cache.needs_service() ? actions_cache::with_cache_token(std::move(job)) : std::move(job);
  add_ccache_storage(worker, host.identity, ccache);
  if (!runner_name.empty()) worker.runner_name = std::move(runner_name);
  return common;
}

AgentSpec with_grant(AgentSpec spec, const fs::path& job_folder, const Grant& grant) {
  auto& [host, worker] = spec;
  const PoolSettings& pool = grant.settings;
  host.job_folder = job_folder;
  if (!host.official.is_used()) host.tool_folder = tool_folder_of(worker.job, pool.image);
  host.container_policy = pool.container_policy;
  host.official.needs_admission = !pool.repositories.empty();
  worker.pool_debug = pool.debug;
  worker.pool_image = pool.image;
  for (const auto& variable : pool.limits.env) {
    worker.pool_variables.push_back(variable.first);
  }
  worker.environment["GPU_RUNNER_POOL"] = grant.pool.name;
  const std::string number = job_folder.filename();
  const std::string& on_login_node = worker.job.flags[login_number_flag].string();
  worker.lease_description.push_back(
      on_login_node.empty() ? fmt::format("Job {} in pool {}", number, grant.pool.name)
                            : fmt::format("Job {} in pool {}; on its compute node, job {}",
                                          on_login_node, grant.pool.name, number));
  const JobPaths paths(host);
  if (grant.pool.on_demand) {
    add_gpus_on_demand(spec, paths, grant);
  } else {
    add_gpus(spec, paths, grant.machine, grant.gpus);
  }
  add_allotment(spec, grant.machine, grant.pool, grant.allotment);
  add_pool_features(spec, pool);
  add_pool_limits(spec, grant.machine, pool.limits);
  if (!host.official.is_used()) add_kept_caches(host, pool.limits);
  explain_cold_start(spec);

  // From here on the pool's variables are in place. Programs differ in the case that they read.
  worker.environment.merge(proxy_variables(worker.environment));
  exempt_from_proxy(worker.environment, {"localhost", "127.0.0.1", "::1"});
  host.environment = host_variables(worker.environment);
  if (host.features.private_network) host.features.host_ports = host_ports_for(worker, pool);
  return spec;
}

Admission admission_for(AgentSpec common, const Job& job, const PoolSettings& pool) {
  auto& [host, worker] = common;
  host.identity = identity_of(job);
  if (host.sandbox.enabled) {
    add_pool_features(common, pool);
    add_kept_caches(host, pool.limits);
  }
  host.kept.starts_cold = starts_cold(job);
  explain_cold_start(common);
  if (!pool.image.empty()) {
    worker.lease_description.push_back(
        fmt::format("##[warning]GitHub's own runner does not use the pool's image {}; name it in "
                    "the job's `container`",
                    pool.image));
  }
  return {.identity = host.identity, .kept = host.kept, .lines = worker.lease_description};
}

}  // namespace gpu_runner
