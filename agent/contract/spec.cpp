#include "agent/contract/spec.hpp"

#include "protocol/job/job_json.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

Value encode_sandbox(const SandboxSpec& sandbox) {
  return Object{{"enabled", sandbox.enabled},
                {"store_uid", sandbox.store_uid},
                {"job_uids", sandbox.job_uids},
                {"groups", Array(sandbox.groups.begin(), sandbox.groups.end())},
                {"exposed", sandbox.exposed},
                {"confinement", encode_confinement(sandbox.confinement)},
                {"cgroup", sandbox.cgroup.string()}};
}

SandboxSpec decode_sandbox(const Value& encoded) {
  SandboxSpec sandbox{.enabled = encoded["enabled"].boolean(),
                      .store_uid = static_cast<uid_t>(encoded["store_uid"].integer()),
                      .job_uids = static_cast<int>(encoded["job_uids"].integer()),
                      .exposed = encoded["exposed"].strings(),
                      .cgroup = encoded["cgroup"].string()};
  sandbox.confinement = decode_confinement(encoded["confinement"]);
  for (const auto& group : encoded["groups"].array()) {
    sandbox.groups.push_back(static_cast<gid_t>(group.integer()));
  }
  return sandbox;
}

Value encode_ccache(const CcacheSpec& ccache) {
  return Object{{"enabled", ccache.enabled},
                {"compilers", ccache.compilers},
                {"remote_storage", ccache.remote_storage}};
}

CcacheSpec decode_ccache(const Value& encoded) {
  return {encoded["enabled"].boolean(), encoded["compilers"].strings(),
          encoded["remote_storage"].string()};
}

// Pairs and not an object, because https_proxy and HTTPS_PROXY are different names.
Value encode_environment(const Environment& environment) {
  Array pairs;
  for (const auto& [name, value] : environment) {
    pairs.emplace_back(Object{{"name", name}, {"value", value}});
  }
  return pairs;
}

Environment decode_environment(const Value& pairs) {
  Environment environment;
  for (const auto& pair : pairs.array()) {
    environment.emplace(pair["name"].string(), pair["value"].string());
  }
  return environment;
}

}  // namespace

std::string encode_spec(const AgentSpec& spec) {
  return to_json(Object{{"job", encode_job(spec.job)},
                        {"runner_name", spec.runner_name},
                        {"lease_description", spec.lease_description},
                        {"state_folder", spec.state_folder.string()},
                        {"job_folder", spec.job_folder.string()},
                        {"sandbox", encode_sandbox(spec.sandbox)},
                        {"resources", encode_resources(spec.resources)},
                        {"cache", encode_cache_spec(spec.cache)},
                        {"features", encode_features(spec.features)},
                        {"debug", debug::encode_spec(spec.debug)},
                        {"containers", container::encode_setup(spec.containers)},
                        {"environment", encode_environment(spec.environment)},
                        {"node_ca_pem", spec.node_ca_pem},
                        {"stop_grace", spec.stop_grace.count()},
                        {"cancel_timeout", spec.cancel_timeout.count()},
                        {"started_hook", spec.started_hook},
                        {"completed_hook", spec.completed_hook},
                        {"ccache", encode_ccache(spec.ccache)},
                        {"node20", spec.node20},
                        {"node24", spec.node24},
                        {"node_mirror", spec.node_mirror},
                        {"checkout", encode_checkout_options(spec.checkout)}});
}

Result<AgentSpec> decode_spec(std::string_view text) {
  TRY_ASSIGN(const Value encoded, parse_json(text));
  return AgentSpec{.job = decode_job(encoded["job"]),
                   .runner_name = encoded["runner_name"].string(),
                   .lease_description = encoded["lease_description"].strings(),
                   .state_folder = encoded["state_folder"].string(),
                   .job_folder = encoded["job_folder"].string(),
                   .sandbox = decode_sandbox(encoded["sandbox"]),
                   .resources = decode_resources(encoded["resources"]),
                   .cache = decode_cache_spec(encoded["cache"]),
                   .features = decode_features(encoded["features"]),
                   .debug = debug::decode_spec(encoded["debug"]),
                   .containers = container::decode_setup(encoded["containers"]),
                   .environment = decode_environment(encoded["environment"]),
                   .node_ca_pem = encoded["node_ca_pem"].string(),
                   .stop_grace = std::chrono::milliseconds(encoded["stop_grace"].integer()),
                   .cancel_timeout = std::chrono::milliseconds(encoded["cancel_timeout"].integer()),
                   .started_hook = encoded["started_hook"].string(),
                   .completed_hook = encoded["completed_hook"].string(),
                   .ccache = decode_ccache(encoded["ccache"]),
                   .node20 = encoded["node20"].string(),
                   .node24 = encoded["node24"].string(),
                   .node_mirror = encoded["node_mirror"].string(),
                   .checkout = decode_checkout_options(encoded["checkout"])};
}

}  // namespace gpu_runner
