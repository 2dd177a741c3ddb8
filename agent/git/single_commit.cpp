#include "agent/git/single_commit.hpp"

#include <thread>

#include "agent/common/mirrors/checksum.hpp"
#include "agent/git/program.hpp"
#include "agent/git/remote.hpp"
#include "protocol/http/backoff.hpp"
#include "protocol/http/node_network.hpp"
#include "support/text.hpp"

namespace gpu_runner::git {
namespace {

using namespace std::chrono_literals;

constexpr auto fetch_limit = 20min;
constexpr int most_fetches = 3;

Result<Command> fetch_command(const RemoteAccess& access, const std::string& id,
                              const fs::path& folder) {
  TRY_ASSIGN(const Url url, parse_repository_url(access.url));
  Command command = git_command(folder, {"fetch", "--quiet", "--depth=1", "--no-tags",
                                         "--no-recurse-submodules", "--", url.text(), id});
  Environment& environment = command.environment;
  add_setting(environment, "fetch.unpackLimit", "1");
  add_setting(environment, "maintenance.auto", "false");
  add_setting(environment, "http.lowSpeedLimit", "1");
  add_setting(environment, "http.lowSpeedTime", "120");
  // git would take the header along to wherever a redirect leads. But resolve_remote_ref() has just
  // found that none leads away from this server.
  if (!access.token.empty()) {
    add_setting(environment, server_setting(url, "extraheader"),
                authorization_header(access.token));
  }
  TRY(write_ca_bundle(folder / "ca.pem", access.ca_pem));
  add_setting(environment, server_setting(url, "sslCAInfo"), folder / "ca.pem");
  TRY_ASSIGN(const std::optional<Url> proxy, proxy_for(url));
  if (proxy) add_setting(environment, "http.proxy", proxy_with_credentials(*proxy));
  return command;
}

bool is_missing_object(std::string_view complaint) {
  return contains(complaint, "not our ref") || contains(complaint, "unadvertised object");
}

}  // namespace

Result<RemoteCommit> resolve_remote_ref(const RemoteAccess& access, const std::string& ref) {
  TRY_ASSIGN(const RemoteRefs remote, list_remote(access));
  if (is_object_id(ref)) {
    const std::string id = to_lower(ref);
    return RemoteCommit{id, id, remote.names(id)};
  }
  for (const auto& name : {ref, tag_prefix + ref, branch_prefix + ref}) {
    const auto found = remote.refs.find(name);
    if (found == remote.refs.end()) continue;
    const auto peeled = remote.peeled.find(name);
    return RemoteCommit{peeled == remote.peeled.end() ? found->second : peeled->second,
                        found->second};
  }
  return fail("{} has no branch or tag '{}'; a commit must be given with all of its 40 digits",
              access.url, ref);
}

Result<> fetch_single_commit(const RemoteAccess& access, const RemoteCommit& commit,
                             const fs::path& folder) {
  TRY(make_folders(folder / "objects"));
  TRY(make_folders(folder / "refs"));
  TRY(write_file(folder / "HEAD", "ref: refs/heads/main\n"));
  TRY(write_file(folder / "config", "[core]\n\tbare = true\n"));
  TRY_ASSIGN(const Command command, fetch_command(access, commit.wanted, folder));
  Backoff backoff(1s, 8s);
  for (int tries = 1;; ++tries) {
    const auto output = run_program(command, fetch_limit);
    if (!output) return fail("cannot fetch {} with git: {}", access.url, output.error().message);
    if (output->status == 0) return {};
    if (is_missing_object(output->err)) {
      return fail("the commit {} was not found in {}", commit.commit, access.url);
    }
    if (tries == most_fetches) return fail("cannot fetch {}: {}", access.url, trim(output->err));
    std::this_thread::sleep_for(backoff.next());
  }
}

}  // namespace gpu_runner::git
