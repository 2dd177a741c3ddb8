#include "agent/worker/checkout/checkout.hpp"

#include "agent/git/access.hpp"
#include "agent/git/library.hpp"
#include "agent/worker/checkout/credentials.hpp"
#include "agent/worker/checkout/one_repository.hpp"
#include "agent/worker/checkout/ssh_key.hpp"
#include "agent/worker/checkout/submodules.hpp"

namespace gpu_runner {
namespace {

Result<> log_commit(const CheckoutTask& task, const fs::path& folder, const Target& target) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(folder));
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, target.commit));
  const char* subject = git_commit_summary(commit);
  task.log(fmt::format("{} is at {} {}", target.branch.empty() ? "HEAD" : "Branch " + target.branch,
                       target.commit, subject == nullptr ? "" : subject));
  return {};
}

Result<Target> check_out_all(const CheckoutTask& task, CheckoutSettings& settings, Object& state) {
  if (!settings.ssh.key.empty()) TRY(install_ssh_key(task, settings, state));
  TRY_ASSIGN(const JobGitSettings own, JobGitSettings::read(task));
  TRY_ASSIGN(Target target, check_out_repository(task, settings, own));
  TRY(log_commit(task, settings.folder, target));
  TRY(check_out_submodules(task, settings, own));
  TRY(grant_access(task, settings, state));
  return target;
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
  const auto target = check_out_all(task, settings, state);
  if (!target) {
    std::ignore = finish_checkout(state);
    return Failure(target.error());
  }
  if (!settings.persist_credentials) TRY(finish_checkout(std::exchange(state, Object())));
  return CheckoutResult{.ref = settings.ref.empty() ? target->ref : settings.ref,
                        .commit = target->commit,
                        .state = std::move(state)};
}

}  // namespace gpu_runner
