#include "agent/checkout/ref_plan.hpp"

#include <algorithm>

#include "agent/checkout/shallow.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view pull_prefix = "refs/pull/";

// The effect of the refspec "+START*:NAME*".
void take_all(const std::string& start, const git::Refs& mirror, RefPlan& plan) {
  for (auto ref = mirror.lower_bound(start); ref != mirror.end() && ref->first.starts_with(start);
       ++ref) {
    plan.refs[name_in_workspace(ref->first)] = ref->second;
  }
  plan.pruned.push_back(name_in_workspace(start));
}

void take_wanted(const CheckoutSettings& settings, const std::string& ref, const git::Refs& mirror,
                 RefPlan& plan) {
  if (ref.starts_with(git::tag_prefix)) {
    // By name, which keeps its annotation.
    const auto tag = mirror.find(ref);
    plan.refs[ref] = tag == mirror.end() ? plan.commit : tag->second;
    return;
  }
  const bool is_branch = ref.starts_with(git::branch_prefix);
  if (is_branch) plan.branch = ref.substr(git::branch_prefix.size());
  // The event's commit, even if the ref has moved on since.
  if (is_branch || ref.starts_with(pull_prefix) || settings.commit.empty()) {
    plan.refs[name_in_workspace(ref)] = plan.commit;
  }
}

// A ref cannot be both a file and a folder.
bool collides(const std::string& name, const git::Refs& refs) {
  const auto below = refs.lower_bound(name + '/');
  if (below != refs.end() && below->first.starts_with(name + '/')) return true;
  for (auto slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    if (refs.contains(name.substr(0, slash))) return true;
  }
  return false;
}

}  // namespace

RefPlan plan_refs(const CheckoutSettings& settings, const std::string& ref,
                  const std::string& commit, const git::Refs& mirror) {
  RefPlan plan{.commit = commit, .ref = ref};
  if (settings.depth == 0) take_all(git::branch_prefix, mirror, plan);
  if (settings.depth == 0 || settings.fetch_tags) take_all(git::tag_prefix, mirror, plan);
  if (!settings.ref.empty() && !settings.ref.starts_with("refs/")) {
    take_all(git::branch_prefix + settings.ref, mirror, plan);
    take_all(git::tag_prefix + settings.ref, mirror, plan);
  }
  if (!ref.empty()) take_wanted(settings, ref, mirror, plan);
  return plan;
}

Result<RefPlan> plan_clone(const CheckoutSettings& settings, git_repository* mirror,
                           const std::string& default_branch) {
  TRY_ASSIGN(const git::Refs refs, git::read_refs(mirror));
  RefPlan plan{.commit = settings.commit};
  const auto tip = refs.find(default_branch);
  if (tip != refs.end()) {
    plan.ref = default_branch;
    plan.refs = {*tip, {name_in_workspace(default_branch), tip->second}};
  }
  if (settings.depth == 0) {
    take_all(git::branch_prefix, refs, plan);
    take_all(git::tag_prefix, refs, plan);
  } else if (tip != refs.end()) {
    TRY_ASSIGN(const auto history, recent_history(mirror, tip->second, settings.depth));
    for (const auto& [name, id] : refs) {
      if (!name.starts_with(git::tag_prefix)) continue;
      const auto commit = git::find_commit(mirror, id);
      if (commit && history.contains(git::to_text(git_commit_id(*commit)))) plan.refs[name] = id;
    }
  }
  return plan;
}

std::string name_in_workspace(const std::string& ref) {
  if (ref.starts_with(git::branch_prefix)) {
    return "refs/remotes/origin/" + ref.substr(git::branch_prefix.size());
  }
  if (ref.starts_with(pull_prefix)) return "refs/remotes/pull/" + ref.substr(pull_prefix.size());
  return ref;
}

Failure tag_has_moved(const CheckoutSettings& settings) {
  return fail("'{}' no longer points to the commit {}: the tag was moved after the run started",
              settings.ref, settings.commit);
}

git::Refs merge_refs(git::Refs old, const RefPlan& plan) {
  std::erase_if(old, [&](const auto& ref) {
    const std::string& name = ref.first;
    return name.starts_with(git::branch_prefix) || collides(name, plan.refs) ||
           std::ranges::any_of(plan.pruned,
                               [&](const std::string& start) { return name.starts_with(start); });
  });
  git::Refs merged = plan.refs;
  merged.merge(old);
  return merged;
}

}  // namespace gpu_runner
