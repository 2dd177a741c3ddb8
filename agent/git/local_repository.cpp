#include "agent/git/local_repository.hpp"

#include "agent/git/library.hpp"
#include "agent/git/refs.hpp"
#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The web address for a remote's URL, be that http(s), ssh:// or git's short "user@host:path".
std::optional<Url> web_address(std::string remote) {
  const auto scheme_end = remote.find("://");
  if (scheme_end == std::string::npos) {
    const auto colon = remote.find(':');
    if (colon == std::string::npos || remote.find('/') < colon) return std::nullopt;
    remote = fmt::format("https://{}/{}", remote.substr(0, colon), remote.substr(colon + 1));
  }
  const bool other_protocol = remote.starts_with("ssh://") || remote.starts_with("git://");
  if (other_protocol) remote.replace(0, scheme_end, "https");
  auto url = parse_url(remote);
  if (!url) return std::nullopt;
  if (other_protocol) url->port = 443;
  return std::move(*url);
}

void read_origin(git_repository* repository, LocalRepository& local) {
  git::Config config;
  if (git_repository_config(config.out(), repository) < 0) return;
  const auto url = web_address(git::config_value(config, "remote.origin.url"));
  if (!url) return;
  auto parts = split(url->target.substr(0, url->target.find('?')), '/');
  std::erase(parts, "");
  if (parts.size() < 2) return;
  local.name = join({parts.end() - 2, parts.end()}, "/");
  if (local.name.ends_with(".git")) local.name.resize(local.name.size() - 4);
  // A forge may be served below a path.
  parts.resize(parts.size() - 2);
  parts.insert(parts.begin(), url->origin());
  local.server_url = join(parts, "/");
}

Result<std::string> tag_at(git_repository* repository, const std::string& commit) {
  TRY_ASSIGN(const git::Refs refs, git::read_refs(repository));
  for (const auto& [name, id] : refs) {
    if (!name.starts_with(git::tag_prefix)) continue;
    const auto tagged = git::find_commit(repository, id);
    if (tagged && git::to_text(git_commit_id(*tagged)) == commit) return name;
  }
  return "";
}

std::string default_branch(git_repository* repository, const std::string& current) {
  constexpr std::string_view origin = "refs/remotes/origin/";
  git::Reference head;
  if (git_reference_lookup(head.out(), repository, "refs/remotes/origin/HEAD") == 0) {
    const char* target = git_reference_symbolic_target(head);
    if (target != nullptr && std::string_view(target).starts_with(origin)) {
      return target + origin.size();
    }
  }
  return current.starts_with(git::branch_prefix) ? current.substr(git::branch_prefix.size()) : "";
}

Result<> read_head(git_repository* repository, LocalRepository& local) {
  git::Reference head;
  const int found = git_repository_head(head.out(), repository);
  if (found == GIT_EUNBORNBRANCH) {
    return bad_input("the repository {} has no commit yet; make one with 'git commit'",
                     local.root.string());
  }
  TRY(git::check(found, "read HEAD in " + local.root.string()));
  local.commit = git::to_text(git_reference_target(head));
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, local.commit));
  local.author_name = git_commit_author(commit)->name;
  local.author_email = git_commit_author(commit)->email;
  local.message = trim(git_commit_message(commit));
  if (git_reference_is_branch(head) != 0) {
    local.ref = git_reference_name(head);
    return {};
  }
  TRY_ASSIGN(local.ref, tag_at(repository, local.commit));
  return {};
}

}  // namespace

Result<LocalRepository> find_local_repository(const fs::path& folder) {
  git::start_library();
  git::Repository repository;
  const int found = git_repository_open_ext(repository.out(), folder.c_str(), 0, nullptr);
  if (found == GIT_ENOTFOUND) {
    return bad_input("{} is not in a git repository; go to one, or make one with 'git init'",
                     folder.string());
  }
  TRY(git::check(found, "open the repository around " + folder.string()));
  const char* tree = git_repository_workdir(repository);
  if (tree == nullptr) {
    return bad_input("{} is a bare repository; go to a clone of it", folder.string());
  }
  // libgit2 has resolved the links, and ends the path with a slash.
  LocalRepository local{.root = fs::path(tree).parent_path()};
  TRY(read_head(repository, local));
  local.default_branch = default_branch(repository, local.ref);
  read_origin(repository, local);
  return local;
}

}  // namespace gpu_runner
