#include "agent/worker/checkout/job_settings.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "agent/git/access.hpp"
#include "agent/worker/checkout/git_program.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Each list holds the starts of settings' and variables' names.
template <typename... Names>
constexpr auto list_of(Names... names) {
  return std::array{std::string_view(names)...};
}

// A warm tree has no say in these: git itself makes the repository, and writes each file that has a
// filter. Those of submodules and addresses are looked at one by one.
constexpr auto harmless = list_of(
    "advice.", "alias.", "am.", "apply.", "author.", "blame.", "color.", "column.", "commit.",
    "committer.", "core.compression", "core.deltabasecachelimit", "core.editor", "core.packedgit",
    "core.excludesfile", "core.longpaths", "core.pager", "core.quotepath", "core.whitespace",
    "diff.", "difftool.", "filter.", "format.", "gc.", "gpg.", "grep.", "gui.", "help.",
    "include.path", "init.defaultbranch", "lfs.", "log.", "maintenance.", "merge.", "mergetool.",
    "pack.", "pager.", "protocol.file.", "protocol.version", "pull.", "push.", "rebase.", "rerere.",
    "safe.", "sendemail.", "status.", "submodule.", "tag.", "url.", "user.", "versionsort.");

constexpr auto about_files = list_of(
    "branch.", "checkout.", "core.attributesfile", "core.autocrlf", "core.eol", "core.filemode",
    "core.fsmonitor", "core.hookspath", "core.ignorecase", "core.preloadindex", "core.safecrlf",
    "core.symlinks", "core.untrackedcache", "feature.", "index.", "init.templatedir",
    "GIT_ATTR_SOURCE", "GIT_INDEX_", "GIT_TEMPLATE_DIR", "/");

constexpr auto about_access = list_of("core.askpass", "core.sshcommand", "credential.", "http.",
                                      "GIT_ASKPASS", "GIT_PROXY_", "GIT_SSL_");

// Workflows name variables of their own GIT_..., so those that git reads are listed.
constexpr auto about_the_repository =
    list_of("GIT_ALLOW_PROTOCOL", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_COMMON_DIR",
            "GIT_NAMESPACE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE");

bool is_among(std::span<const std::string_view> starts, std::string_view name) {
  return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

// Between the first and the last dot.
std::string subsection_of(const std::string& key) {
  const auto first = key.find('.');
  const auto last = key.rfind('.');
  return first == last ? "" : key.substr(first + 1, last - first - 1);
}

// git reads these without being told to.
std::vector<fs::path> attribute_files(const Environment& environment) {
  std::vector<fs::path> files{"/etc/gitattributes", "/usr/local/etc/gitattributes"};
  for (const auto& [name, value] : environment) {
    if (name == "HOME") files.emplace_back(value + "/.config/git/attributes");
    if (name == "XDG_CONFIG_HOME") files.push_back(fs::absolute(value + "/git/attributes"));
  }
  return files;
}

}  // namespace

Result<JobGitSettings> JobGitSettings::read(const CheckoutTask& task, const fs::path& folder) {
  TRY_ASSIGN(const std::string listed, ask_git(task, folder, {"config", "--list", "-z"}));
  JobGitSettings settings;
  for (const std::string& entry : split(listed, '\0')) {
    const auto end = std::min(entry.find('\n'), entry.size());
    if (end == 0) continue;
    settings.entries_.emplace_back(entry.substr(0, end), trim(entry.substr(end)));
  }
  for (const auto& [name, value] : task.environment) {
    const bool counts = name == "GIT_DIR" || is_among(about_the_repository, name) ||
                        is_among(about_files, name) || is_among(about_access, name);
    if (counts && name.starts_with("GIT_")) settings.entries_.emplace_back(name, value);
  }
  for (const fs::path& file : attribute_files(task.environment)) {
    if (path_exists(file)) settings.entries_.emplace_back(file, "");
  }
  return settings;
}

template <typename Test>
std::string JobGitSettings::first_key(const Test& test) const {
  for (const auto& [key, value] : entries_) {
    if (!test(key, value)) continue;
    // The middle may be an address with a password.
    const std::string middle = key.starts_with('/') ? "" : subsection_of(key);
    return middle.empty() ? key : replace_all(key, '.' + middle + '.', ".*.");
  }
  return "";
}

std::string JobGitSettings::changes_fetch_of(const std::string& url) const {
  return first_key([&](const std::string& key, const std::string& value) {
    if (key.starts_with("url.") && key.ends_with(".insteadof")) return url.starts_with(value);
    return !is_among(harmless, key) && !is_among(about_files, key) && !is_among(about_access, key);
  });
}

std::string JobGitSettings::changes_files() const {
  return first_key([](const std::string& key, const auto&) { return is_among(about_files, key); });
}

std::string JobGitSettings::changes_submodule(const std::string& name) const {
  return first_key([&](const std::string& key, const std::string& value) {
    if (!key.starts_with("submodule.")) return false;
    if (key.starts_with("submodule.alternate")) return true;
    return subsection_of(key) == name && (!key.ends_with(".update") || value.starts_with('!'));
  });
}

std::string JobGitSettings::gives_access_to(const std::string& url) const {
  const std::string host = git::parse_repository_url(url).value_or(Url()).host;
  return first_key([&](const std::string& key, const auto&) {
    const std::string address = to_lower(subsection_of(key));
    return is_among(about_access, key) &&
           (address.empty() || contains(address, "*") || contains(address, host));
  });
}

std::vector<std::string> JobGitSettings::values(const std::string& key) const {
  std::vector<std::string> found;
  for (const auto& [name, value] : entries_) {
    if (name == key) found.push_back(value);
  }
  return found;
}

}  // namespace gpu_runner
