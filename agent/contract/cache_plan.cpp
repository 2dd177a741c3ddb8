#include "agent/contract/cache_plan.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "protocol/job/trust.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"
#include "support/time.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner::actions_cache {
namespace {

std::string full_ref(const std::string& name) {
  return name.empty() || name.starts_with("refs/") ? name : "refs/heads/" + name;
}

// What a pull request is to be merged into.
std::string base_of(const Value& github) {
  const Value& event = github["event"];
  for (const Value* base : {&github["base_ref"], &event["pull_request"]["base"]["ref"],
                            &event["merge_group"]["base_ref"]}) {
    if (!base->string().empty()) return full_ref(base->string());
  }
  return {};
}

std::vector<std::string> scopes_of(const Job& job) {
  const Value& github = job.contexts["github"];
  // Not github.ref for every event: for pull_request_target, for one, that is a trusted branch.
  const std::string level = trust_level(job);
  std::string own = level == "branch" ? full_ref(github["ref"].string()) : level;
  if (own.empty()) own = fmt::format("run-{}", github["run_id"].integer());

  std::vector<std::string> scopes;
  const auto add = [&](const std::string& scope) {
    if (!scope.empty() && std::ranges::count(scopes, scope) == 0) scopes.push_back(scope);
  };
  // No ref has a space in its name.
  if (job.flags[dirty_flag].boolean()) add("dirty " + own);
  add(own);
  add(base_of(github));
  add(full_ref(github["event"]["repository"]["default_branch"].string()));
  return scopes;
}

std::string repository_folder_name(const Job& job) {
  constexpr std::size_t longest_name = 60;
  const std::string& url = job.origin.repository_url;
  std::string name = url.substr(url.rfind('/') + 1, longest_name);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return fmt::format("{}-{}", name, repository_hash(job));
}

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

}  // namespace

CachePlan plan_cache(const Job& job, const CacheSettings& settings, const fs::path& state_folder) {
  const bool is_local = !job.origin.local_repository.empty();
  const bool forge_has_caches = !is_local && !job.origin.forge.lacks_cache_service;
  return {.settings = settings,
          .forge_has_caches = forge_has_caches,
          .keeps_caches = forge_has_caches ? settings.location == CacheLocation::local
                                           : settings.location != CacheLocation::forge,
          .keeps_artifacts = is_local,
          .scopes = scopes_of(job),
          .mode = job.action_variables["ACTIONS_CACHE_MODE"].string(),
          .folder_name = repository_folder_name(job),
          .artifacts = artifact_folder(state_folder, job),
          .results_url = job.action_variables["ACTIONS_RESULTS_URL"].string(),
          .refuses_newer_artifacts = job.origin.forge.refuses_newer_artifacts};
}

Job with_cache_token(Job job) {
  if (job.action_variables[token_variable].string().empty()) {
    job.action_variables.set(token_variable, make_token(job));
  }
  job.masks.push_back(job.action_variables[token_variable].string());
  return job;
}

// A run's id is the time of its start, which a run of another repository may share.
fs::path artifact_folder(const fs::path& state_folder, const Job& job) {
  return state_folder / "artifacts" /
         fmt::format("{}-{}", job.contexts["github"]["run_id"].integer(),
                     repository_hash(job).substr(0, 8));
}

Result<S3Credentials> read_s3_credentials(const fs::path& file) {
  TRY_ASSIGN(const Fd opened, open_regular_file(file));
  struct stat status{};
  if (::fstat(opened.get(), &status) != 0 || (status.st_mode & S_IROTH) != 0) {
    return bad_input("every user, and so every job, may read {}; give it mode 0600", file.string());
  }
  TRY_ASSIGN(const std::string text, read_all(opened.get(), 64 * kib));
  std::map<std::string, std::string> values;
  for (const std::string_view line : split(decode_typed_text(text), '\n')) {
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) continue;
    values.emplace(to_upper(trim(line.substr(0, equals))), unquoted(line.substr(equals + 1)));
  }
  S3Credentials credentials{values["AWS_ACCESS_KEY_ID"], values["AWS_SECRET_ACCESS_KEY"],
                            values["AWS_SESSION_TOKEN"]};
  if (!credentials.key_id.empty() && !credentials.secret.empty()) return credentials;
  return bad_input("{} needs the lines AWS_ACCESS_KEY_ID=... and AWS_SECRET_ACCESS_KEY=...",
                   file.string());
}

}  // namespace gpu_runner::actions_cache
