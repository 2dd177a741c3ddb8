#include "agent/checkout/checkout.hpp"

#include "agent/checkout/clone.hpp"
#include "agent/checkout/credentials.hpp"
#include "agent/checkout/shallow.hpp"
#include "agent/checkout/working_tree.hpp"
#include "agent/git/access.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<> check_inputs(const CheckoutTask& task) {
  const auto unsupported = unsupported_checkout_inputs(task.inputs);
  if (!unsupported.empty()) {
    return fail("the native checkout does not support these inputs: {}", join(unsupported, ", "));
  }
  for (const auto& name : unknown_checkout_inputs(task.inputs)) {
    task.log(fmt::format("Warning: actions/checkout has no input '{}'", name));
  }
  return {};
}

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
  return fail("'{}' no longer points to the commit {}: the tag was moved after the run started",
              settings.ref, commit);
}

Result<RefPlan> make_plan(const CheckoutSettings& settings, const StoreItem& item) {
  const std::string& commit = item.details["commit"].string();
  TRY_ASSIGN(const git::Repository mirror, git::open_repository(item.folder));
  TRY_ASSIGN(const git::Refs refs, git::read_refs(mirror));
  TRY(check_tag(settings, mirror, refs, commit));
  return plan_refs(settings, item.details["ref"].string(), commit, refs);
}

Result<> write_files(const CheckoutTask& task, const CheckoutSettings& settings,
                     git_repository* repository, const std::string& commit) {
  auto written = write_working_tree(repository, commit, task.should_stop);
  if (written || !settings.is_local() || !contains(written.error().message, "object not found")) {
    return written;
  }
  return fail("{}; if {} is a partial clone, check out this whole commit there once",
              written.error().message, settings.source);
}

Result<> log_commit(const CheckoutTask& task, git_repository* repository, const RefPlan& plan) {
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, plan.commit));
  const char* subject = git_commit_summary(commit);
  task.log(fmt::format("{} is at {} {}", plan.branch.empty() ? "HEAD" : "Branch " + plan.branch,
                       plan.commit, subject == nullptr ? "" : subject));
  return {};
}

}  // namespace

Result<CheckoutResult> run_checkout(const CheckoutTask& task) {
  TRY(check_inputs(task));
  TRY_ASSIGN(const CheckoutSettings settings, read_checkout_settings(task));
  if (!settings.token.empty()) task.add_mask(git::basic_credential(settings.token));

  task.log(fmt::format("Checking out {} into {}", settings.source, settings.folder.string()));
  const StoreRequest request{.kind = StoreRequest::Kind::mirror,
                             .url = settings.source,
                             .ref = settings.ref,
                             .commit = settings.commit,
                             .token = settings.token};
  TRY_ASSIGN(const StoreItem mirror, task.store.fetch(request, task.log, task.should_stop));
  TRY_ASSIGN(const RefPlan plan, make_plan(settings, mirror));

  // A job cannot see a local repository, and must not push to it.
  const std::string origin_url = settings.is_local() ? mirror.folder.string() : settings.source;
  TRY_ASSIGN(const git::Repository repository,
             prepare_clone(settings, origin_url, mirror.folder, task.log));
  TRY(write_files(task, settings, repository, plan.commit));
  TRY(limit_history(repository, mirror.folder, plan, settings.depth));
  TRY(apply_refs(repository, plan));
  TRY(log_commit(task, repository, plan));

  TRY_ASSIGN(Object state, grant_access(task, settings));
  return CheckoutResult{.ref = settings.ref.empty() ? mirror.details["ref"].string() : settings.ref,
                        .commit = plan.commit,
                        .state = std::move(state)};
}

}  // namespace gpu_runner
