#include "agent/contract/cache_plan.hpp"

#include <algorithm>
#include <cctype>

#include "protocol/job/trust.hpp"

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

}  // namespace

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

// A run's id is the time of its start, which a run of another repository may share.
fs::path artifact_folder(const fs::path& state_folder, const Job& job) {
  return state_folder / "artifacts" /
         fmt::format("{}-{}", job.contexts["github"]["run_id"].integer(),
                     repository_hash(job).substr(0, 8));
}

}  // namespace gpu_runner::actions_cache
