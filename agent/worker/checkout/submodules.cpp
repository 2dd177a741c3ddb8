#include "agent/worker/checkout/submodules.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "agent/common/system/parallel.hpp"
#include "agent/git/access.hpp"
#include "agent/git/config_file.hpp"
#include "agent/git/library.hpp"
#include "agent/worker/checkout/git_program.hpp"
#include "agent/worker/checkout/one_repository.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The submodules that a commit names.

struct Submodule {
  std::string name;
  // From the top of the repository above it.
  std::string path;
  std::string commit;
  // As .gitmodules has it.
  std::string url;
  // Whether it asks for a depth of 1.
  bool shallow = false;
  // "none" or the like; may be empty.
  std::string update;
};

// By name, and then by key.
using Sections = std::map<std::string, std::map<std::string, std::string>>;

int add_to_sections(const git_config_entry* entry, void* sections) {
  constexpr std::string_view start = "submodule.";
  const std::string key = entry->name;
  const auto dot = key.rfind('.');
  if (entry->include_depth == 0 && key.starts_with(start) && dot >= start.size()) {
    auto& section =
        (*static_cast<Sections*>(sections))[key.substr(start.size(), dot - start.size())];
    section[key.substr(dot + 1)] = entry->value == nullptr ? "true" : entry->value;
  }
  return 0;
}

// From the commit, because a sparse checkout may lack the file.
Result<Sections> read_sections(git_repository* repository, const CheckoutSettings& settings) {
  git_oid head;
  TRY(git::check(git_reference_name_to_id(&head, repository, "HEAD"), "read HEAD"));
  TRY_ASSIGN(const std::string text,
             git::read_blob(repository, git::to_text(&head), ".gitmodules"));
  // libgit2 parses only files.
  TRY_ASSIGN(const TempFolder scratch, TempFolder::make(settings.git_folder));
  const fs::path copy = scratch.path() / ".gitmodules";
  TRY(write_file(copy, text));
  git::Config config;
  TRY(git::check(git_config_open_ondisk(config.out(), copy.c_str()), "read .gitmodules"));
  Sections sections;
  TRY(git::check(git_config_foreach(config, add_to_sections, &sections), "read .gitmodules"));
  return sections;
}

Result<std::vector<Submodule>> links_in_index(git_repository* repository) {
  git::Index index;
  TRY(git::check(git_repository_index(index.out(), repository), "read the index"));
  std::vector<Submodule> links;
  for (std::size_t number = 0; number < git_index_entrycount(index); ++number) {
    const git_index_entry* entry = git_index_get_byindex(index, number);
    if (entry->mode != GIT_FILEMODE_COMMIT) continue;
    links.push_back({.path = entry->path, .commit = git::to_text(&entry->id)});
  }
  return links;
}

Result<> check_name(const std::string& name, const std::vector<Submodule>& others) {
  const auto overlaps = [&](const Submodule& other) {
    return is_within(name, other.name) || is_within(other.name, name);
  };
  if (name.empty() || !std::ranges::all_of(split(name, '/'), git::is_plain_name) ||
      std::ranges::any_of(others, overlaps)) {
    return fail(
        "the submodule name '{}' leads out of a folder of its own; rename it in .gitmodules", name);
  }
  return {};
}

// Those of a finished checkout. No name or path leads out of its folder, or into that of another
// submodule.
Result<std::vector<Submodule>> list_submodules(const CheckoutSettings& settings) {
  TRY_ASSIGN(const git::Repository repository, git::open_repository(settings.folder));
  TRY_ASSIGN(std::vector<Submodule> links, links_in_index(repository));
  if (links.empty()) return links;
  TRY_ASSIGN(Sections sections, read_sections(repository, settings));
  std::vector<Submodule> submodules;
  for (Submodule& link : links) {
    const auto found = std::ranges::find_if(
        sections, [&](auto& section) { return section.second["path"] == link.path; });
    if (found == sections.end() || found->second["url"].empty()) {
      return fail("No url found for submodule path '{}' in .gitmodules", link.path);
    }
    TRY(check_name(found->first, submodules));
    link.name = found->first;
    link.url = found->second["url"];
    link.update = found->second["update"];
    if (link.update.starts_with('!')) {
      return fail("the submodule '{}' has a command for 'update', which git forbids in .gitmodules",
                  link.path);
    }
    link.shallow = equals_ignoring_case(found->second["shallow"], "true");
    submodules.push_back(std::move(link));
  }
  return submodules;
}

// A URL that starts with "./" or "../" starts at `base`. Others stay as they are.
Result<std::string> resolve_submodule_url(std::string base, std::string_view url) {
  if (!url.starts_with("./") && !url.starts_with("../")) return std::string(url);
  base.erase(base.find_last_not_of('/') + 1);
  char separator = '/';
  for (; url.starts_with("./") || url.starts_with("../"); url.remove_prefix(url.find('/') + 1)) {
    if (url.starts_with("./")) continue;
    const auto end = base.find_last_of(contains(base, "/") ? "/" : ":");
    if (end == std::string::npos || base.substr(0, end).ends_with(":/")) {
      return fail("the submodule URL '{}' leads above the server {}", url, base);
    }
    separator = base[end];
    base.erase(end);
  }
  return fmt::format("{}{}{}", base, separator, url.substr(0, url.find_last_not_of('/') + 1));
}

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
