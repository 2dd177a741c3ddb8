#include "agent/checkout/credentials.hpp"

#include "agent/git/access.hpp"
#include "agent/git/config_file.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Matches the value of an include that any checkout, native or not, has added.
constexpr const char* credentials_file_pattern = "/git-credentials-[0-9a-f-]+\\.config$";

// Up to v5 the action keeps the header in .git/config, and other actions look for it there.
bool keeps_header_in_repository(std::string_view version) {
  if (!version.starts_with('v')) return false;
  const auto major = parse_integer(version.substr(1, version.find('.') - 1));
  return major && *major <= 5;
}

std::vector<std::string> include_keys(const std::string& git_folder) {
  return {fmt::format("includeIf.gitdir:{}.path", git_folder),
          fmt::format("includeIf.gitdir:{}/worktrees/*.path", git_folder)};
}

Result<> remove_from_repository(const fs::path& git_folder, const std::string& header_key) {
  const fs::path file = git_folder / "config";
  for (const auto& key : include_keys(git_folder)) {
    TRY(git::unset_config(file, key, credentials_file_pattern));
  }
  return git::unset_config(file, header_key);
}

Result<> store_token(const Object& state, const std::string& token) {
  const fs::path git_folder = state["git_folder"].string();
  const git::ConfigValues header{{state["header_key"].string(), git::authorization_header(token)}};
  const std::string& file = state["credentials_file"].string();
  if (file.empty()) return git::set_config(git_folder / "config", header);
  TRY(git::set_config(file, header, 0600));
  git::ConfigValues includes;
  for (const auto& key : include_keys(git_folder)) {
    includes.emplace_back(key, file);
  }
  return git::set_config(git_folder / "config", includes);
}

}  // namespace

Result<Object> grant_access(const CheckoutTask& task, const CheckoutSettings& settings) {
  const fs::path git_folder = settings.folder / ".git";
  if (settings.is_local()) {
    // Here origin is the mirror. git would refuse to fetch from it, as it belongs to another user.
    TRY(git::set_config(git_folder / "config",
                        {{"remote.origin.uploadpack", "git -c 'safe.directory=*' upload-pack"}}));
    return Object();
  }
  TRY_ASSIGN(const Url server, git::parse_repository_url(settings.source));
  if (!task.origin.ca_pem.empty()) {
    const fs::path bundle = git_folder / "trusted-certificates.pem";
    TRY(git::write_ca_bundle(bundle, task.origin.ca_pem));
    TRY(git::set_config(git_folder / "config",
                        {{git::server_setting(server, "sslCAInfo"), bundle}}));
  }
  // An earlier checkout into this folder may have left another token.
  const std::string header_key = git::server_setting(server, "extraheader");
  TRY(remove_from_repository(git_folder, header_key));
  if (!settings.persist_credentials || settings.token.empty()) return Object();

  Object state{{"git_folder", git_folder.string()}, {"header_key", header_key}};
  if (!keeps_header_in_repository(task.version)) {
    const std::string name = fmt::format("git-credentials-{}.config", random_uuid());
    state.set("credentials_file", (task.temp / name).string());
  }
  const auto stored = store_token(state, settings.token);
  if (stored) return state;
  std::ignore = finish_checkout(state);
  return Failure(stored.error());
}

Result<> finish_checkout(const Object& state) {
  if (state.empty()) return {};
  const std::string& file = state["credentials_file"].string();
  if (!file.empty()) TRY(remove_tree(file));
  return remove_from_repository(state["git_folder"].string(), state["header_key"].string());
}

}  // namespace gpu_runner
