#include "agent/checkout/from_mirror.hpp"

#include "agent/checkout/clone.hpp"
#include "agent/checkout/git_program.hpp"
#include "agent/checkout/shallow.hpp"
#include "agent/checkout/stand_alone.hpp"
#include "agent/checkout/warm_tree.hpp"
#include "agent/checkout/working_tree.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

enum class Writer { done, git_program };

Result<Writer> write_files(const CheckoutTask& task, const CheckoutSettings& settings,
                           const Clone& clone, const std::string& commit) {
  if (involves_sparse_checkout(settings)) return Writer::git_program;
  if (clone.is_new && task.use_warm_trees) {
    const auto taken = take_warm_tree(task, settings, commit);
    if (taken) return Writer::done;
    task.log("No warm tree: " + taken.error().message);
  }
  TRY_ASSIGN(const bool needs_git, only_git_can_write(clone.repository, commit));
  if (needs_git) return Writer::git_program;
  TRY(write_working_tree(clone.repository, commit, task.should_stop));
  return Writer::done;
}

Result<RefPlan> attempt(const CheckoutTask& task, const CheckoutSettings& settings,
                        const RefPlanner& planner, const StoreRequest& request) {
  TRY_ASSIGN(const StoreItem mirror, task.store.fetch(request, task.log, task.should_stop));
  TRY_ASSIGN(const git::Repository opened, git::open_repository(mirror.folder));
  TRY_ASSIGN(RefPlan plan, planner(opened, mirror.details));
  // A job cannot see a local repository, and must not push to it.
  const std::string origin_url = settings.is_local() ? mirror.folder.string() : settings.origin_url;
  TRY_ASSIGN(const Clone clone, prepare_clone(settings, origin_url, mirror.folder, task.log));
  TRY_ASSIGN(const Writer writer, write_files(task, settings, clone, plan.commit));
  TRY(limit_history(clone.repository, mirror.folder, plan, settings.depth));
  TRY(apply_refs(clone.repository, plan));
  if (writer == Writer::git_program) TRY(write_head_with_git(task, settings));
  if (task.stands_alone) stand_alone(task, settings);
  return plan;
}

}  // namespace

Result<RefPlan> check_out_from_mirror(const CheckoutTask& task, const CheckoutSettings& settings,
                                      const RefPlanner& planner) {
  StoreRequest request{.kind = StoreRequest::Kind::mirror,
                       .url = settings.source,
                       .ref = settings.ref,
                       .commit = settings.commit,
                       .token = settings.is_on_server(settings.source) ? settings.token : "",
                       .lfs = settings.lfs};
  auto plan = attempt(task, settings, planner, request);
  if (plan || !git::is_damage(plan.error())) return plan;
  task.log(fmt::format("Rebuilding the mirror of {}: {}", settings.source, plan.error().message));
  request.repair = true;
  plan = attempt(task, settings, planner, request);
  if (plan || !settings.is_local() || !contains(plan.error().message, "object not found")) {
    return plan;
  }
  return fail("{}; if {} is a partial clone, check out this whole commit there once",
              plan.error().message, settings.source);
}

}  // namespace gpu_runner
