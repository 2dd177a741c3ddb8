#include "agent/checkout/checkout.hpp"

#include "agent/checkout/credentials.hpp"
#include "agent/checkout/from_mirror.hpp"
#include "agent/checkout/git_program.hpp"
#include "agent/checkout/over_ssh.hpp"
#include "agent/checkout/submodules.hpp"
#include "agent/git/access.hpp"

namespace gpu_runner {
namespace {

// A job for a tag must not build something else than what the tag names. In a local repository the
// commit may be a snapshot of the working tree.
Result<> check_tag(const CheckoutSettings& settings, git_repository* mirror, const git::Refs& refs,
                   const std::string& commit) {
  if (settings.is_local() || settings.commit.empty() ||
      !settings.ref.starts_with(git::tag_prefix)) {
    return {};
  }
  const auto tag = refs.find(settings.ref);
  if (tag == refs.end()) return fail("{} has no ref '{}' any more", settings.source, settings.ref);
  TRY_ASSIGN(const git::Commit tagged, git::find_commit(mirror, tag->second));
  if (git::to_text(git_commit_id(tagged)) == commit) return {};
  return tag_has_moved(settings);
}

Result<RefPlan> check_out_files(const CheckoutTask& task, const CheckoutSettings& settings) {
  if (settings.is_over_ssh()) return check_out_over_ssh(task, settings);
  const auto planner = [&](git_repository* mirror, const Value& details) -> Result<RefPlan> {
    const std::string& commit = details["commit"].string();
    TRY_ASSIGN(const git::Refs refs, git::read_refs(mirror));
    TRY(check_tag(settings, mirror, refs, commit));
    return plan_refs(settings, details["ref"].string(), commit, refs);
  };
  return check_out_from_mirror(task, settings, planner);
}

Result<> log_commit(const CheckoutTask& task, const fs::path& folder, const RefPlan& plan) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(folder));
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, plan.commit));
  const char* subject = git_commit_summary(commit);
  task.log(fmt::format("{} is at {} {}", plan.branch.empty() ? "HEAD" : "Branch " + plan.branch,
                       plan.commit, subject == nullptr ? "" : subject));
  return {};
}

Result<RefPlan> check_out_all(const CheckoutTask& task, CheckoutSettings& settings, Object& state) {
  if (!settings.ssh.key.empty()) TRY(install_ssh_key(task, settings, state));
  TRY_ASSIGN(RefPlan plan, check_out_files(task, settings));
  TRY(log_commit(task, settings.folder, plan));
  TRY(pull_lfs_files(task, settings));
  TRY(check_out_submodules(task, settings));
  TRY(grant_access(task, settings, state));
  return plan;
}

}  // namespace

Result<CheckoutResult> run_checkout(const CheckoutTask& task) {
  for (const auto& name : unknown_checkout_inputs(task.inputs)) {
    task.log(fmt::format("Warning: actions/checkout has no input '{}'", name));
  }
  TRY_ASSIGN(CheckoutSettings settings, read_checkout_settings(task));
  if (!settings.token.empty()) task.add_mask(git::basic_credential(settings.token));
  task.log(fmt::format("Checking out {} into {}",
                       settings.is_over_ssh() ? settings.origin_url : settings.source,
                       settings.folder.string()));
  Object state;
  const auto plan = check_out_all(task, settings, state);
  if (!plan) {
    std::ignore = finish_checkout(state);
    return Failure(plan.error());
  }
  if (!settings.persist_credentials) TRY(finish_checkout(std::exchange(state, Object())));
  return CheckoutResult{.ref = settings.ref.empty() ? plan->ref : settings.ref,
                        .commit = plan->commit,
                        .state = std::move(state)};
}

}  // namespace gpu_runner
