#include "agent/checkout/over_ssh.hpp"

#include "agent/checkout/clone.hpp"
#include "agent/checkout/git_program.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Workflows count on the action to know GitHub's published key.
constexpr std::string_view github_host_key =
    "github.com ssh-rsa "
    "AAAAB3NzaC1yc2EAAAADAQABAAABgQCj7ndNxQowgcQnjshcLrqPEiiphnt+VTTvDP6mHBL9j1aNUkY4Ue1gvwnGLVlO"
    "hGeYrnZaMgRK6+PKCUXaDbC7qtbW8gIkhL7aGCsOr/C56SJMy/BCZfxd1nWzAOxSDPgVsmerOBYfNqltV9/hWCqBywIN"
    "IR+5dIg6JTJ72pcEpEjcYgXkE2YEFXV1JHnsKgbLWNlhScqb2UmyRkQyytRLtL+38TGxkxCflmO+5Z8CSSNY7GidjMIZ"
    "7Q4zMjA2n1nGrlTDkzwDCsw+wqFPGQA179cnfGWOWRVruj16z6XyvxvjJwbz0wQZ75XK5tKSb7FNyeIEs4TT4jk+S4dh"
    "PeAUC5y+bDYirYgM4GC7uEnztnZyaVWQ7B381AK4Qdrwt51ZqExKbQpTUNn+EjqoTwvqNj4kqx5QUCI0ThS/YkOxJCXm"
    "PUWZbhjpCg56i+2aB6CmK2JGhn57K5mj0MNdBXA4/WnwH6XoPWJzK5Nyu2zB3nAZp+S5hpQs+p1vN1/wsjk=";

constexpr const char* all_tags = "+refs/tags/*:refs/tags/*";

bool is_bare_name(const std::string& ref) {
  return !ref.empty() && !ref.starts_with("refs/");
}

Result<std::string> default_branch(const CheckoutTask& task, const CheckoutSettings& settings) {
  TRY_ASSIGN(const std::string output,
             run_git(task, settings, {"ls-remote", "--symref", "origin", "HEAD"}));
  constexpr std::string_view mark = "ref: ";
  for (const auto& line : split(output, '\n')) {
    if (line.starts_with(mark)) return line.substr(mark.size(), line.find('\t') - mark.size());
  }
  return fail("{} has no default branch; name a ref, or push a first commit", settings.origin_url);
}

std::vector<std::string> wanted_refspecs(const CheckoutSettings& settings) {
  const std::string& ref = settings.ref;
  if (ref.empty()) return {settings.commit};
  if (is_bare_name(ref)) {
    return {fmt::format("+refs/heads/{0}*:refs/remotes/origin/{0}*", ref),
            fmt::format("+refs/tags/{0}*:refs/tags/{0}*", ref)};
  }
  const bool by_name = settings.commit.empty() || ref.starts_with(git::tag_prefix);
  return {fmt::format("+{}:{}", by_name ? ref : settings.commit, name_in_workspace(ref))};
}

Result<> fetch(const CheckoutTask& task, const CheckoutSettings& settings,
               const std::vector<std::string>& refspecs) {
  std::vector<std::string> arguments{"fetch", "--no-tags", "--prune", "--no-recurse-submodules"};
  if (!settings.filter.empty()) arguments.push_back("--filter=" + settings.filter);
  if (settings.depth > 0) {
    arguments.push_back(fmt::format("--depth={}", settings.depth));
  } else if (path_exists(settings.git_folder / "shallow")) {
    arguments.emplace_back("--unshallow");
  }
  arguments.insert(arguments.end(), {"--", "origin"});
  arguments.insert(arguments.end(), refspecs.begin(), refspecs.end());
  TRY(run_git(task, settings, std::move(arguments)));
  return {};
}

Result<> fetch_all_wanted(const CheckoutTask& task, const CheckoutSettings& settings) {
  auto refspecs = wanted_refspecs(settings);
  if (settings.depth == 0) {
    TRY(fetch(task, settings, {"+refs/heads/*:refs/remotes/origin/*", all_tags}));
  } else if (settings.fetch_tags) {
    refspecs.emplace_back(all_tags);
  }
  return fetch(task, settings, refspecs);
}

Result<RefPlan> find_fetched(const CheckoutSettings& settings, git_repository* repository) {
  if (settings.ref.empty()) return RefPlan{.commit = settings.commit};
  TRY_ASSIGN(const git::Refs refs, git::read_refs(repository));
  std::string ref = settings.ref;
  if (is_bare_name(ref)) {
    const bool is_branch = refs.contains(name_in_workspace(git::branch_prefix + ref));
    ref.insert(0, is_branch ? git::branch_prefix : git::tag_prefix);
  }
  const auto found = refs.find(name_in_workspace(ref));
  if (found == refs.end()) {
    return fail("{} has no branch or tag '{}'; a commit must be given with all of its 40 digits",
                settings.origin_url, settings.ref);
  }
  TRY_ASSIGN(const git::Commit commit, git::find_commit(repository, found->second));
  RefPlan plan{.commit = git::to_text(git_commit_id(commit)), .ref = ref};
  if (!settings.commit.empty() && plan.commit != settings.commit) return tag_has_moved(settings);
  if (ref.starts_with(git::branch_prefix)) plan.branch = ref.substr(git::branch_prefix.size());
  return plan;
}

}  // namespace

Result<> install_ssh_key(const CheckoutTask& task, CheckoutSettings& settings, Object& state) {
  const std::string name = random_uuid();
  const fs::path key = task.temp / name;
  const fs::path hosts = task.temp / (name + "_known_hosts");
  state.set("ssh_key_file", key.string());
  state.set("known_hosts_file", hosts.string());
  const auto home = task.environment.find("HOME");
  const std::string known = home == task.environment.end()
                                ? ""
                                : read_file(home->second + "/.ssh/known_hosts").value_or("");
  TRY(write_file(key, settings.ssh.key + '\n', 0600));
  TRY(write_file(hosts,
                 fmt::format("{}\n{}\n{}\n", known, settings.ssh.known_hosts, github_host_key)));
  // Through the variable, which also holds in a container.
  settings.ssh.command = fmt::format(
      R"(ssh -i "$RUNNER_TEMP/{0}"{1} -o "UserKnownHostsFile=$RUNNER_TEMP/{0}_known_hosts")", name,
      settings.ssh.strict ? " -o StrictHostKeyChecking=yes -o CheckHostIP=no" : "");
  return {};
}

Result<RefPlan> check_out_over_ssh(const CheckoutTask& task, CheckoutSettings settings) {
  TRY(prepare_clone(settings, settings.origin_url, {}, task.log));
  if (settings.ref.empty() && settings.commit.empty()) {
    TRY_ASSIGN(settings.ref, default_branch(task, settings));
  }
  TRY(fetch_all_wanted(task, settings));
  TRY_ASSIGN(const git::Repository repository, git::open_repository(settings.folder));
  TRY_ASSIGN(RefPlan plan, find_fetched(settings, repository));
  TRY(apply_refs(repository, plan));
  TRY(write_head_with_git(task, settings));
  return plan;
}

}  // namespace gpu_runner
