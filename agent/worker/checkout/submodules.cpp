#include "agent/worker/checkout/submodules.hpp"

#include <algorithm>
#include <deque>
#include <mutex>

#include "agent/common/system/parallel.hpp"
#include "agent/git/access.hpp"
#include "agent/git/config_file.hpp"
#include "agent/worker/checkout/git_program.hpp"
#include "agent/worker/checkout/one_repository.hpp"
#include "agent/worker/checkout/submodule_list.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// They mostly wait for a server.
constexpr std::size_t most_at_once = 8;

struct Pending {
  CheckoutSettings settings;
  // In `run`: where the user's own clone of it would be.
  std::string local_source;
  const CheckoutSettings* parent = nullptr;
  Submodule submodule;
  // `git submodule update` takes it, with all below it.
  bool is_for_git = false;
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
  Pending pending{.settings = parent, .parent = &parent, .submodule = submodule};
  CheckoutSettings& own = pending.settings;
  TRY_ASSIGN(own.origin_url, resolve_submodule_url(parent.origin_url, submodule.url));
  own.source = mirror_source(parent, own.origin_url);
  own.ref.clear();
  own.commit = submodule.commit;
  own.folder = parent.folder / submodule.path;
  own.git_folder = parent.git_folder / "modules" / submodule.name;
  own.sparse_patterns.clear();
  own.filter.clear();
  own.fetch_tags = false;
  // The action cleans only the repository at the top.
  own.clean = false;
  if (own.depth == 0 && submodule.shallow) own.depth = 1;
  if (parent.is_local()) {
    pending.local_source = fmt::format("{}{}/modules/{}", parent.source,
                                       parent.is_submodule() ? "" : "/.git", submodule.name);
  }
  std::error_code error;
  if (fs::weakly_canonical(own.folder, error) == own.folder) return pending;
  return fail("the path of the submodule '{}' leads through a link", submodule.name);
}

// No paths stand for all.
Result<> update_with_git(const CheckoutTask& task, const CheckoutSettings& parent,
                         const std::vector<std::string>& paths) {
  const auto run = [&](std::vector<std::string> arguments) {
    if (parent.submodules == Submodules::recursive) arguments.emplace_back("--recursive");
    arguments.emplace_back("--");
    for (const auto& path : paths) {
      arguments.push_back(":(literal)" + path);
    }
    return run_git(task, parent, std::move(arguments));
  };
  TRY(run({"submodule", "sync"}));
  std::vector<std::string> update{"submodule", "update", "--init", "--force",
                                  fmt::format("--jobs={}", most_at_once)};
  if (parent.depth > 0) update.push_back(fmt::format("--depth={}", parent.depth));
  TRY(run(std::move(update)));
  TRY(ask_git(task, parent.folder,
              {"submodule", "foreach", "--recursive", "git config gc.auto 0"}));
  return {};
}

// Those that the setting submodule.active chooses, if there is one.
Result<std::vector<Submodule>> active_submodules(const CheckoutTask& task,
                                                 const CheckoutSettings& parent,
                                                 const JobGitSettings& in_parent) {
  TRY_ASSIGN(auto submodules, list_submodules(parent));
  std::vector<std::string> arguments = in_parent.values("submodule.active");
  if (arguments.empty()) return submodules;
  arguments.insert(arguments.begin(), {"ls-files", "-z", "--"});
  TRY_ASSIGN(const std::string listed, ask_git(task, parent.folder, std::move(arguments)));
  const std::vector<std::string> paths = split(listed, '\0');
  std::erase_if(submodules,
                [&](const Submodule& each) { return std::ranges::count(paths, each.path) == 0; });
  return submodules;
}

// Does what `git submodule init` does, and adds to `pending` those that are to be checked out.
Result<> enlist(const CheckoutTask& task, const CheckoutSettings& parent,
                std::deque<Pending>& pending) {
  TRY_ASSIGN(const JobGitSettings in_parent, JobGitSettings::read(task, parent.folder));
  TRY_ASSIGN(const auto submodules, active_submodules(task, parent, in_parent));
  git::ConfigValues registered;
  for (const Submodule& submodule : submodules) {
    TRY_ASSIGN(Pending next, describe(parent, submodule));
    const std::string section = fmt::format("submodule.{}.", submodule.name);
    registered.emplace_back(section + "active", "true");
    registered.emplace_back(section + "url", next.settings.origin_url);
    const std::vector<std::string> updates = in_parent.values(section + "update");
    if (updates.empty() && !submodule.update.empty()) {
      registered.emplace_back(section + "update", submodule.update);
    }
    if ((updates.empty() ? submodule.update : updates.back()) == "none") {
      task.log(fmt::format("Skipping submodule '{}'", submodule.path));
    } else {
      pending.push_back(std::move(next));
    }
  }
  return git::set_config(parent.git_folder / "config", registered);
}

// Afterwards `pending.settings.source` is the one that worked.
Result<> check_out_one(const CheckoutTask& task, const JobGitSettings& own, Pending& pending) {
  CheckoutSettings& settings = pending.settings;
  const std::string path = settings.folder.lexically_relative(task.workspace);
  const auto check_out = [&]() -> Result<> {
    TRY(check_out_repository(task, settings, own));
    task.log(fmt::format("Submodule '{}' is at {}", path, settings.commit));
    return {};
  };
  if (!pending.local_source.empty()) {
    const std::string remote = std::exchange(settings.source, pending.local_source);
    if (check_out()) return {};
    settings.source = remote;
  }
  pending.is_for_git = settings.source.empty() || !why_git_fetches(settings, own).empty() ||
                       !own.changes_submodule(pending.submodule.name).empty();
  if (pending.is_for_git) return {};
  const auto done = check_out();
  if (done) return {};
  pending.is_for_git = may_git_succeed(task, settings, own, done.error());
  if (pending.is_for_git) return {};
  return fail("the submodule '{}': {}", path, done.error().message);
}

// One git at a time, because each writes its parent's configuration.
Result<> leave_to_git(const CheckoutTask& task, const std::deque<Pending>& all, std::size_t first) {
  std::vector<std::string> paths;
  for (std::size_t number = first; number < all.size(); ++number) {
    const Pending& each = all[number];
    if (each.is_for_git) paths.push_back(each.submodule.path);
    const bool is_last = number + 1 == all.size() || all[number + 1].parent != each.parent;
    if (!is_last || paths.empty()) continue;
    const auto updated = update_with_git(task, *each.parent, std::exchange(paths, {}));
    if (updated) continue;
    if (!each.parent->is_local()) return Failure(updated.error());
    return fail("{}; run 'git submodule update --init --recursive' in the repository first",
                updated.error().message);
  }
  return {};
}

}  // namespace

Result<> check_out_submodules(const CheckoutTask& task, const CheckoutSettings& settings,
                              const JobGitSettings& own) {
  if (settings.submodules == Submodules::none) return {};
  if (settings.is_over_ssh()) return update_with_git(task, settings, {});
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
  // Level by level. Each points to its parent's settings, which a deque does not move.
  std::deque<Pending> all;
  TRY(enlist(task, settings, all));
  for (std::size_t first = 0; first < all.size();) {
    TRY(for_each_at_once(all.size() - first, most_at_once, [&](std::size_t number) {
      return check_out_one(shared, own, all[first + number]);
    }));
    TRY(leave_to_git(task, all, first));
    if (settings.submodules != Submodules::recursive) break;
    for (const std::size_t end = all.size(); first < end; ++first) {
      if (!all[first].is_for_git) TRY(enlist(task, all[first].settings, all));
    }
  }
  return {};
}

}  // namespace gpu_runner
