#include "agent/cache/offer.hpp"

#include "agent/cache/host_check.hpp"
#include "agent/cache/service.hpp"
#include "agent/contract/cache_plan.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner::actions_cache {
namespace {

std::string token_part(const Value& content) {
  const std::string text = to_base64(to_json(content));
  return replace_all(replace_all(replace_all(text, "+", "-"), "/", "_"), "=", "");
}

// Clients read the claims of a JWT, but only the service checks it, by comparing all of it.
std::string make_token(const Job& job) {
  using std::chrono::seconds;
  constexpr int may_read = 1;
  constexpr int may_read_and_write = 3;
  Array scopes;
  for (const auto& scope : scopes_of(job)) {
    const int permission = scopes.empty() ? may_read_and_write : may_read;
    scopes.emplace_back(Object{{"Scope", scope}, {"Permission", permission}});
  }
  const auto time = std::chrono::floor<seconds>(now()).time_since_epoch();
  const auto run = job.contexts["github"]["run_id"].integer();
  const Object claims{{"scp", fmt::format("Actions.Results:{}:{}", run, random_uuid())},
                      {"ac", to_json(scopes)},
                      {"nbf", (time - std::chrono::minutes(5)).count()},
                      {"exp", (time + std::chrono::days(30)).count()}};
  return fmt::format("{}.{}.{}", token_part(Object{{"typ", "JWT"}, {"alg", "HS256"}}),
                     token_part(claims), random_hex(24));
}

void direct_actions_to(const Duties& duties, Job& job) {
  Object& variables = job.action_variables;
  job.masks.push_back(duties.token);
  variables.set("ACTIONS_RUNTIME_TOKEN", duties.token);
  variables.set("ACTIONS_RESULTS_URL", duties.address + "/");
  if (duties.keeps_artifacts) variables.set("ACTIONS_RUNTIME_URL", duties.address + "/");
  if (duties.keeps_caches) {
    variables.set("ACTIONS_CACHE_URL", duties.address + "/");
    variables.set("ACTIONS_CACHE_SERVICE_V2", "True");
  }
}

}  // namespace

Result<> offer(AgentSpec& spec, const Sandbox& sandbox, std::vector<SideService>& services) {
  const Object given = spec.job.action_variables;
  const bool is_local = !spec.job.origin.local_repository.empty();
  const bool is_gitea = given["ACTIONS_RUNTIME_URL"].string().ends_with("/api/actions_pipeline/");
  const bool forge_has_caches = !is_local && !is_gitea;
  Duties duties{.token = given["ACTIONS_RUNTIME_TOKEN"].string(),
                .keeps_caches = forge_has_caches ? spec.cache.replaces_forge : spec.cache.stands_in,
                .keeps_artifacts = is_local,
                .forge = {.results_url = given["ACTIONS_RESULTS_URL"].string(),
                          .ca_pem = spec.job.origin.ca_pem,
                          .is_gitea = is_gitea}};
  if (forge_has_caches && !duties.keeps_caches) return {};

  TRY_ASSIGN(LoopbackListener listener, sandbox.listen());
  duties.address = fmt::format("http://127.0.0.1:{}", listener.port);
  if (duties.token.empty()) duties.token = make_token(spec.job);
  direct_actions_to(duties, spec.job);
  if (!forge_has_caches) spec.job.flags.set(std::string(host_check_flag), true);
  spec.service_ports.push_back(listener.port);
  services.push_back({std::move(listener.socket), [&spec, duties](const Fd& socket, const Fd& job) {
                        return serve(spec, duties, socket, job);
                      }});
  return {};
}

}  // namespace gpu_runner::actions_cache
