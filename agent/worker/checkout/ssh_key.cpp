#include "agent/worker/checkout/ssh_key.hpp"

#include "support/crypto.hpp"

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

}  // namespace gpu_runner
