#include "agent/worker/checkout/submodule_list.hpp"

#include <algorithm>
#include <map>

#include "agent/git/library.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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

}  // namespace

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

}  // namespace gpu_runner
