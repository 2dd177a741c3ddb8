#include "daemon/node/agent_spec.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "agent/cache/s3/signature.hpp"
#include "agent/sandbox/sandbox.hpp"
#include "daemon/gpu/lease_access.hpp"
#include "daemon/node/allotment.hpp"
#include "daemon/node/debug_spec.hpp"
#include "daemon/node/isolation.hpp"
#include "daemon/node/pool_features.hpp"
#include "protocol/http/node_network.hpp"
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
  Environment environment = networked_environment();
  std::erase_if(environment, [](const auto& variable) {
    const std::string& name = variable.first;
    return !name.starts_with("LC_") && std::ranges::count(inherited_names, name) == 0;
  });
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

Result<SandboxSpec> make_sandbox(const SandboxSettings& settings, const AgentSpec& spec) {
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
  for (const auto& path : {spec.started_hook, spec.completed_hook, spec.node20, spec.node24}) {
    if (path_exists(path)) sandbox.exposed.push_back(path);
  }
  return sandbox;
}

Result<CacheSpec> make_cache_spec(const CacheSettings& settings) {
  CacheSpec cache{.replaces_forge = settings.location == CacheLocation::local,
                  .stands_in = settings.location != CacheLocation::forge,
                  .s3_url = settings.s3_url,
                  .s3_region = settings.s3_region,
                  .s3_credentials_file = settings.s3_credentials_file};
  if (cache.s3_url.empty()) return cache;
  if (cache.s3_credentials_file.empty()) {
    return bad_input("cache.s3_url needs cache.s3_credentials_file; set both or neither");
  }
  const auto credentials = actions_cache::read_s3_credentials(cache.s3_credentials_file);
  if (!credentials) return bad_input("cache.s3_credentials_file: {}", credentials.error().message);
  return cache;
}

std::string node_name(const NodeSettings& node) {
  if (!node.name.empty()) return node.name;
  return host_name();
}

void set_container_policy(container::Setup& setup, const ContainerPolicySettings& settings) {
  setup.host_socket = settings.host_socket;
  setup.host_network = std::ranges::count(settings.namespaces, "network") > 0;
  setup.mounts = settings.mounts;
  setup.images = settings.images;
}

}  // namespace

Result<AgentSpec> make_common_spec(const Settings& settings, const fs::path& state_folder) {
  const JobSettings& job = settings.job;
  const Environment environment = base_environment(job);
  AgentSpec spec{
      .runner_name = node_name(settings.node),
      .state_folder = state_folder,
      .environment = environment,
      .node_ca_pem = node_network().ca_pem,
      .stop_grace = job.stop_grace,
      .cancel_timeout = job.cancel_timeout,
      .started_hook = hook_script(job.started_hook, environment, "ACTIONS_RUNNER_HOOK_JOB_STARTED"),
      .completed_hook =
          hook_script(job.completed_hook, environment, "ACTIONS_RUNNER_HOOK_JOB_COMPLETED"),
      .node20 = settings.actions.node20,
      .node24 = settings.actions.node24,
      .node_mirror = settings.actions.node_mirror};
  spec.containers = {.engine = static_cast<container::EngineChoice>(settings.containers.engine),
                     .pull = static_cast<container::Pull>(settings.containers.pull),
                     .health_timeout = settings.containers.health_timeout,
                     .token_registries = settings.containers.token_registries,
                     .node_musl_mirror = settings.actions.node_musl_mirror,
                     .image_budget = settings.node.image_budget};
  spec.checkout = {settings.checkout.native, settings.checkout.warm_trees};
  TRY_ASSIGN(spec.cache, make_cache_spec(settings.cache));
  spec.debug = make_debug_spec(settings.debug);
  TRY_ASSIGN(spec.sandbox, make_sandbox(settings.sandbox, spec));
  spec.features.first_sudo_uid = static_cast<uid_t>(settings.sandbox.first_sudo_uid);
  TRY_ASSIGN(spec.sandbox.confinement, make_confinement(settings));
  return spec;
}

void add_lease(AgentSpec& spec, const Machine& machine, const Pool& pool, const Slot& slot,
               const std::vector<Gpu>& gpus) {
  const auto others =
      spec.sandbox.enabled && !machine.simulated ? OtherGpus::hidden : OtherGpus::visible;
  for (const auto& [name, value] : lease_environment(machine, gpus, others)) {
    spec.environment[name] = value;
  }
  spec.environment["GPU_RUNNER_POOL"] = pool.name;
  spec.containers.pool_image = slot.settings.image;
  for (const auto& variable : slot.settings.limits.env) {
    spec.containers.pool_variables.push_back(variable.first);
  }
  set_container_policy(spec.containers, slot.settings.container_policy);
  spec.sandbox.groups = lease_groups(gpus);
  spec.lease_description.push_back(
      fmt::format("Job {} in pool {}", spec.job_folder.filename().string(), pool.name));
  std::set<std::string> models;
  for (const auto& gpu : gpus) {
    models.insert(gpu.name);
    spec.resources.gpus.push_back(
        {gpu.vendor == Vendor::nvidia ? "nvidia" : "amd", gpu.pci, gpu.uuid, gpu.devices});
    spec.lease_description.push_back(
        fmt::format("GPU {}: {}{}", gpu.pci, gpu.name, machine.simulated ? " (simulated)" : ""));
  }
  spec.environment["GPU_RUNNER_GPU_MODELS"] = join({models.begin(), models.end()}, ",");
  add_allotment(spec, machine, pool, slot.allotment);
  add_pool_features(spec, slot.settings);
  add_pool_debugging(spec.debug, slot.settings.debug);
}

}  // namespace gpu_runner
