#include "agent/worker/checkout/fork_guard.hpp"

#include <algorithm>
#include <optional>

#include "protocol/job/trust.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct PullRequestHead {
  Value repository;
  std::vector<std::string> commits;
};

std::optional<PullRequestHead> privileged_pull_request(const Value& github) {
  const PullRole role = pull_role(github);
  const Value& pull = github["event"]["pull_request"];
  if (role == PullRole::target && pull.is_object()) {
    return PullRequestHead{pull["head"]["repo"],
                           {pull["head"]["sha"].string(), pull["merge_commit_sha"].string()}};
  }
  const Value& run = github["event"]["workflow_run"];
  if (role == PullRole::after) {
    return PullRequestHead{run["head_repository"],
                           {run["head_sha"].string(), run["head_commit"]["id"].string()}};
  }
  return std::nullopt;
}

// A head repository that has been deleted counts as a fork.
bool is_fork(const Value& head, const Value& github) {
  const Value& base_id = github["event"]["repository"]["id"];
  if (!head["id"].is_null() && !base_id.is_null()) return head["id"].integer() != base_id.integer();
  return !equals_ignoring_case(head["full_name"].string(), github["repository"].string());
}

bool is_pull_ref(std::string_view ref) {
  return ref.starts_with("refs/pull/") && (ref.ends_with("/head") || ref.ends_with("/merge"));
}

}  // namespace

Result<> refuse_code_from_fork(const Value& github, const CheckoutSettings& settings) {
  const auto head = privileged_pull_request(github);
  if (!head || !is_fork(head->repository, github)) return {};
  const bool names_its_commit = std::ranges::any_of(head->commits, [&](const std::string& commit) {
    return !commit.empty() && equals_ignoring_case(commit, settings.commit);
  });
  if (!names_its_commit && !is_pull_ref(settings.ref) &&
      !equals_ignoring_case(settings.repository, head->repository["full_name"].string())) {
    return {};
  }
  return fail(
      "refusing to check out a fork's pull request in a '{}' workflow, where its code could read "
      "this repository's secrets; use the 'pull_request' event, or set "
      "'allow-unsafe-pr-checkout: true' if the code is never run",
      github["event_name"].string());
}

}  // namespace gpu_runner
