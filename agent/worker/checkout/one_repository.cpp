#include "agent/worker/checkout/one_repository.hpp"

#include "agent/git/library.hpp"
#include "agent/worker/checkout/clone.hpp"
#include "agent/worker/checkout/from_mirror.hpp"
#include "agent/worker/checkout/working_tree.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A job for a tag must not build something else than what the tag names. In a local repository the
// commit may be a snapshot of the working tree.
Result<CheckoutSettings> adapt_to(const StoreItem& mirror, CheckoutSettings settings) {
  if (mirror.details["tag_has_moved"].boolean()) {
    if (!settings.is_local()) return tag_has_moved(settings);
    settings.ref.clear();
  }
  // A job cannot see a local repository, and must not push to it.
  if (settings.is_local()) settings.origin_url = mirror.folder;
  return settings;
}

Result<Target> with_git(const CheckoutTask& task, const CheckoutSettings& settings) {
  TRY(reuse_or_make_clone(task, settings));
  TRY_ASSIGN(Target target, fetch_with_git(task, settings));
  TRY(check_out_target(task, settings, target));
  return target;
}

Result<Target> with_git_from_local_mirror(const CheckoutTask& task, const CheckoutSettings& asked,
                                          const StoreRequest& request) {
  TRY_ASSIGN(const StoreItem mirror, task.store.fetch(request, task.log, task.should_stop));
  TRY_ASSIGN(const CheckoutSettings settings, adapt_to(mirror, asked));
  return with_git(task, settings);
}

Result<Target> with_delivery(const CheckoutTask& task, const CheckoutSettings& asked,
                             const StoreRequest& request) {
  TRY_ASSIGN(const Delivered delivered, receive_delivery(task, asked, request));
  TRY_ASSIGN(const CheckoutSettings settings, adapt_to(delivered.item, asked));
  TRY(make_clone(task, settings));
  TRY_ASSIGN(Target target, fetch_delivered(task, settings, delivered));
  const auto written = check_out_target(task, settings, target, delivered.item.details);
  if (written) return target;
  if (!delivered.item.details["partial"].boolean()) return Failure(written.error());
  return fail("{}; {} is a partial clone, so check out this whole commit there once",
              written.error().message, settings.source);
}

Result<Target> from_mirror(const CheckoutTask& task, const CheckoutSettings& settings,
                           const JobGitSettings& own) {
  StoreRequest request = mirror_request(settings);
  const std::string setting = own.changes_files();
  if (task.use_warm_trees && setting.empty()) {
    request.path = settings.folder;
  } else if (task.use_warm_trees) {
    task.log("No warm tree: git has the setting " + setting);
  }
  auto target = with_delivery(task, settings, request);
  if (target || !git::is_damage(target.error())) return target;
  task.log(fmt::format("Rebuilding the mirror of {}: {}", settings.source, target.error().message));
  request.repair = true;
  return with_delivery(task, settings, request);
}

}  // namespace

std::string why_git_fetches(const CheckoutSettings& settings, const JobGitSettings& own) {
  if (settings.is_over_ssh()) return "the SSH key stays in the job";
  if (!settings.filter.empty()) return "the clone is to be partial";
  // The origin of a local one is not known yet.
  const bool is_earlier = settings.is_local() || settings.is_submodule()
                              ? path_exists(settings.git_folder)
                              : has_clone(settings);
  if (is_earlier) return "the folder holds an earlier checkout";
  const std::string setting = own.changes_fetch_of(settings.is_local() ? "" : settings.origin_url);
  return setting.empty() ? "" : "git has the setting " + setting;
}

bool may_git_succeed(const CheckoutTask& task, const CheckoutSettings& settings,
                     const JobGitSettings& own, const Error& error) {
  if (settings.is_local() || !error.message.starts_with("cannot fetch ")) return false;
  // git would take the token along.
  if (contains(error.message, "cannot redirect")) return false;
  const std::string setting = own.gives_access_to(settings.source);
  if (setting.empty()) return false;
  task.log(fmt::format("Trying git with its setting {}, as the node {}", setting, error.message));
  return true;
}

Result<Target> check_out_repository(const CheckoutTask& task, const CheckoutSettings& settings,
                                    const JobGitSettings& own) {
  if (const std::string reason = why_git_fetches(settings, own); !reason.empty()) {
    task.log("git fetches by itself, because " + reason);
    if (!settings.is_local()) return with_git(task, settings);
    return with_git_from_local_mirror(task, settings, mirror_request(settings));
  }
  auto target = from_mirror(task, settings, own);
  if (target || settings.is_submodule() || !may_git_succeed(task, settings, own, target.error())) {
    return target;
  }
  auto second = with_git(task, settings);
  if (second) return second;
  return fail("{}; with the job's own settings {}", target.error().message, second.error().message);
}

}  // namespace gpu_runner
