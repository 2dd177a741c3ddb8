#include "agent/worker/checkout/fetch.hpp"

#include "agent/common/mirrors/checksum.hpp"
#include "agent/git/library.hpp"
#include "agent/git/refs.hpp"
#include "agent/worker/checkout/git_program.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view pull_prefix = "refs/pull/";

bool is_bare_name(const std::string& ref) {
  return !ref.empty() && !ref.starts_with("refs/");
}

Refspec all_that_start_with(const std::string& start) {
  return {start + '*', name_in_workspace(start) + '*'};
}

// With a commit, other kinds of ref leave no trace in the workspace.
bool is_commit_alone(const CheckoutSettings& settings) {
  return !settings.commit.empty() && !git::is_branch_or_tag(settings.ref) &&
         !settings.ref.starts_with(pull_prefix);
}

// A tag comes by name, which keeps its annotation. Else the event's commit counts, even if the ref
// has moved on since.
Refspec own_refspec(const CheckoutSettings& settings) {
  if (is_commit_alone(settings)) return {settings.commit, ""};
  const bool by_name = settings.commit.empty() || settings.ref.starts_with(git::tag_prefix);
  return {by_name ? settings.ref : settings.commit, name_in_workspace(settings.ref)};
}

Refspecs wanted_refspecs(const CheckoutSettings& settings) {
  Refspecs refspecs;
  const bool all_tags = settings.fetch_tags && settings.depth > 0;
  if (all_tags) refspecs.push_back(all_that_start_with(git::tag_prefix));
  if (is_bare_name(settings.ref)) {
    refspecs.push_back(all_that_start_with(git::branch_prefix + settings.ref));
    if (!all_tags) refspecs.push_back(all_that_start_with(git::tag_prefix + settings.ref));
  } else if (!all_tags || !settings.ref.starts_with(git::tag_prefix)) {
    refspecs.push_back(own_refspec(settings));
  }
  return refspecs;
}

Result<Target> find_target(const CheckoutSettings& settings) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(settings.folder));
  if (is_commit_alone(settings)) {
    TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, settings.commit));
    return Target{git::to_text(git_commit_id(commit)), settings.ref, settings.commit};
  }
  git_oid id;
  const auto look_up = [&](const std::string& ref) {
    return git_reference_name_to_id(&id, repository, name_in_workspace(ref).c_str()) == 0;
  };
  std::string ref = settings.ref;
  if (is_bare_name(ref)) {
    ref.insert(0, look_up(git::branch_prefix + ref) ? git::branch_prefix : git::tag_prefix);
  }
  if (!look_up(ref)) {
    return fail("{} has no branch or tag '{}'; a commit must be given with all of its 40 digits",
                settings.origin_url, settings.ref);
  }
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, git::to_text(&id)));
  Target target{git::to_text(git_commit_id(commit)), ref, name_in_workspace(ref)};
  if (!settings.commit.empty() && target.commit != settings.commit) return tag_has_moved(settings);
  if (ref.starts_with(git::branch_prefix)) target.branch = ref.substr(git::branch_prefix.size());
  return target;
}

Result<std::string> default_branch(const CheckoutTask& task, const CheckoutSettings& settings) {
  TRY_ASSIGN(const std::string output,
             download_with_git(task, settings, {"ls-remote", "--symref", "origin", "HEAD"}));
  constexpr std::string_view mark = "ref: ";
  for (const auto& line : split(output, '\n')) {
    if (line.starts_with(mark)) return line.substr(mark.size(), line.find('\t') - mark.size());
  }
  return fail("{} has no default branch; name a ref, or push a first commit", settings.origin_url);
}

}  // namespace

Refspecs first_refspecs(const CheckoutSettings& settings) {
  if (settings.depth > 0) return wanted_refspecs(settings);
  Refspecs refspecs{all_that_start_with(git::branch_prefix), all_that_start_with(git::tag_prefix)};
  if (settings.ref.starts_with(pull_prefix)) refspecs.push_back(own_refspec(settings));
  return refspecs;
}

std::vector<std::string> fetch_arguments(const CheckoutSettings& settings,
                                         const Refspecs& refspecs) {
  std::vector<std::string> arguments{"fetch", "--no-tags", "--prune", "--no-recurse-submodules"};
  if (!settings.filter.empty()) arguments.push_back("--filter=" + settings.filter);
  if (settings.depth > 0) {
    arguments.push_back(fmt::format("--depth={}", settings.depth));
  } else if (path_exists(settings.git_folder / "shallow")) {
    arguments.emplace_back("--unshallow");
  }
  arguments.emplace_back("origin");
  for (const auto& [source, target] : refspecs) {
    arguments.push_back(target.empty() ? source : fmt::format("+{}:{}", source, target));
  }
  return arguments;
}

Result<Target> fetch_target(const CheckoutSettings& settings, const Fetch& fetch) {
  TRY(fetch(first_refspecs(settings)));
  auto target = find_target(settings);
  if (target || settings.depth > 0) return target;
  // The branch has moved on, or no branch leads to the commit.
  TRY(fetch(wanted_refspecs(settings)));
  return find_target(settings);
}

Result<Target> fetch_with_git(const CheckoutTask& task, CheckoutSettings settings) {
  if (!settings.commit.empty() && !git::is_object_id(settings.commit)) {
    return fail("'{}' is not a whole SHA-1 commit id", settings.commit);
  }
  if (settings.ref.empty() && settings.commit.empty()) {
    TRY_ASSIGN(settings.ref, default_branch(task, settings));
  }
  return fetch_target(settings, [&](const Refspecs& refspecs) -> Result<> {
    TRY(download_with_git(task, settings, fetch_arguments(settings, refspecs)));
    return {};
  });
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

}  // namespace gpu_runner
