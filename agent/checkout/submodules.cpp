#include "agent/checkout/submodules.hpp"

#include <mutex>

#include "agent/checkout/clone.hpp"
#include "agent/checkout/from_mirror.hpp"
#include "agent/checkout/git_program.hpp"
#include "agent/checkout/submodule_list.hpp"
#include "agent/git/access.hpp"
#include "agent/git/config_file.hpp"
#include "agent/git/parallel.hpp"

namespace gpu_runner {
namespace {

// They mostly wait for a server.
constexpr std::size_t most_at_once = 8;

struct Pending {
  CheckoutSettings settings;
  // In `run`: where the user's own clone of it would be.
  std::string local_source;
};

// Empty if no mirror can serve it.
std::string mirror_source(const CheckoutSettings& parent, std::string url) {
  const auto server = git::parse_repository_url(parent.server);
  if (server && parent.ssh.key.empty()) {
    const std::string start = git::https_instead_of_ssh(*server).second;
    if (url.starts_with(start)) url.replace(0, start.size(), server->origin() + '/');
  }
  return git::parse_repository_url(url) ? url : "";
}

Result<Pending> describe(const CheckoutSettings& parent, const Submodule& submodule) {
  Pending pending{parent};
  CheckoutSettings& own = pending.settings;
  TRY_ASSIGN(own.origin_url, resolve_submodule_url(parent.origin_url, submodule.url));
  own.source = mirror_source(parent, own.origin_url);
  own.ref.clear();
  own.commit = submodule.commit;
  own.folder = parent.folder / submodule.path;
  own.git_folder = parent.git_folder / "modules" / submodule.name;
  own.sparse_patterns.clear();
  // The action cleans only the repository at the top.
  own.clean = false;
  if (own.depth == 0 && submodule.shallow) own.depth = 1;
  if (parent.is_local()) {
    const bool is_top = parent.git_folder == parent.folder / ".git";
    pending.local_source =
        fmt::format("{}{}/modules/{}", parent.source, is_top ? "/.git" : "", submodule.name);
  }
  std::error_code error;
  if (fs::weakly_canonical(own.folder, error) == own.folder) return pending;
  return fail("the path of the submodule '{}' leads through a link", submodule.name);
}

Result<> update_with_git(const CheckoutTask& task, const CheckoutSettings& parent,
                         const std::vector<std::string>& paths) {
  std::vector<std::string> arguments{"submodule", "update", "--init", "--force",
                                     fmt::format("--jobs={}", most_at_once)};
  if (parent.depth > 0) arguments.push_back(fmt::format("--depth={}", parent.depth));
  if (parent.submodules == Submodules::recursive) arguments.emplace_back("--recursive");
  arguments.emplace_back("--");
  for (const auto& path : paths) {
    arguments.push_back(":(literal)" + path);
  }
  TRY(run_git(task, parent, std::move(arguments)));
  return {};
}

// Registers the submodules of `parent`, and adds to `pending` those that git need not fetch.
Result<> enlist(const CheckoutTask& task, const CheckoutSettings& parent,
                std::vector<Pending>& pending) {
  TRY_ASSIGN(const auto submodules, list_submodules(parent));
  git::ConfigValues registered;
  std::vector<std::string> for_git;
  const bool needs_git = has_own_git_access(task.environment);
  for (const Submodule& submodule : submodules) {
    TRY_ASSIGN(Pending next, describe(parent, submodule));
    registered.emplace_back(fmt::format("submodule.{}.active", submodule.name), "true");
    registered.emplace_back(fmt::format("submodule.{}.url", submodule.name),
                            next.settings.origin_url);
    if ((needs_git || next.settings.source.empty()) && next.local_source.empty()) {
      for_git.push_back(submodule.path);
    } else {
      pending.push_back(std::move(next));
    }
  }
  TRY(git::set_config(parent.git_folder / "config", registered));
  return for_git.empty() ? Result<>() : update_with_git(task, parent, for_git);
}

Result<> check_out_at(const CheckoutTask& task, const CheckoutSettings& settings) {
  const auto planner = [&](git_repository* mirror, const Value& details) {
    return plan_clone(settings, mirror, details["default_branch"].string());
  };
  TRY_ASSIGN(const RefPlan plan, check_out_from_mirror(task, settings, planner));
  TRY(finish_as_clone(settings, plan));
  return pull_lfs_files(task, settings);
}

// Afterwards `pending.settings.source` is the one that worked.
Result<> check_out_one(const CheckoutTask& task, Pending& pending) {
  CheckoutSettings& settings = pending.settings;
  const std::string path = settings.folder.lexically_relative(task.workspace);
  const std::string remote = settings.source;
  Result<> done;
  for (const auto& source : {pending.local_source, remote}) {
    if (source.empty()) continue;
    settings.source = source;
    done = check_out_at(task, settings);
    if (!done) continue;
    task.log(fmt::format("Submodule '{}' is at {}", path, settings.commit));
    return {};
  }
  if (!remote.empty()) return fail("the submodule '{}': {}", path, done.error().message);
  return fail(
      "the submodule '{}' is not on an http or https server; run 'git submodule update "
      "--init --recursive' in the repository first",
      path);
}

}  // namespace

Result<> check_out_submodules(const CheckoutTask& task, const CheckoutSettings& settings) {
  if (settings.submodules == Submodules::none) return {};
  if (settings.is_over_ssh()) {
    TRY(run_git(task, settings, {"submodule", "sync", "--recursive"}));
    return update_with_git(task, settings, {});
  }
  std::mutex mutex;
  CheckoutTask shared = task;
  shared.log = [&](std::string_view line) {
    const std::scoped_lock held(mutex);
    task.log(line);
  };
  shared.should_stop = [&] {
    const std::scoped_lock held(mutex);
    return task.should_stop && task.should_stop();
  };
  std::vector<Pending> level;
  TRY(enlist(task, settings, level));
  while (!level.empty()) {
    TRY(git::for_each_at_once(level.size(), most_at_once, [&](std::size_t number) {
      return check_out_one(shared, level[number]);
    }));
    if (settings.submodules != Submodules::recursive) break;
    for (const Pending& parent : std::exchange(level, {})) {
      TRY(enlist(task, parent.settings, level));
    }
  }
  return {};
}

}  // namespace gpu_runner
