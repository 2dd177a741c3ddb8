#include "daemon/forge/registration.hpp"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "protocol/gitea/client.hpp"
#include "protocol/github/admin/tenant.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int format_version = 1;

fs::path folder_of(const fs::path& state_folder) {
  return state_folder / "registrations";
}

fs::path file_of(const fs::path& state_folder, const Registration& registration) {
  const std::string digest = sha256_hex(registration.url + "\n" + registration.name);
  return folder_of(state_folder) /
         fmt::format("{}-{}.json", registration.forge, digest.substr(0, 16));
}

Result<Registration> load(const fs::path& file) {
  TRY_ASSIGN(const std::string text, read_file(file));
  const Value stored = parse_json(text).value_or(Value());
  if (stored["format"].integer() > format_version) {
    return fail("{} has format {}, and this gpu-runner reads up to {}; use a newer gpu-runner",
                file.string(), stored["format"].integer(), format_version);
  }
  Registration registration{.forge = stored["forge"].string(),
                            .url = stored["url"].string(),
                            .name = stored["name"].string(),
                            .labels = stored["labels"].strings(),
                            .ca_pem = stored["ca_pem"].string(),
                            .credentials = stored["credentials"].object()};
  if (stored["format"].integer() < 1 || registration.forge.empty() || registration.url.empty() ||
      registration.credentials.empty()) {
    return fail("the registration {} is damaged; delete it and register again", file.string());
  }
  return registration;
}

Result<DetectedForge> on_github(const Url& url) {
  TRY_ASSIGN(const Site site, parse_site(url.text()));
  return DetectedForge{"github", site.url};
}

Task<bool> is_enterprise_server(HttpClient http, Url url) {
  HttpRequest request{.url = url.origin() + "/api/v3/meta"};
  const auto response = co_await http.send(std::move(request));
  co_return response && (!response->header("X-GitHub-Enterprise-Version").empty() ||
                         contains(response->body, "verifiable_password_authentication"));
}

// The runner service gives itself away by refusing a stranger, even where pages need a login.
Task<GiteaResult<std::string>> find_gitea_root(HttpClient http, Url url) {
  std::string root = forge_url_text(url);
  for (;;) {
    const GiteaClient stranger(http, root);
    std::vector<std::string> no_labels;
    const auto reply = co_await stranger.declare(std::move(no_labels));
    if (reply || reply.error().kind == GiteaError::Kind::unregistered) co_return root;
    if (reply.error().kind == GiteaError::Kind::transient || root == url.origin()) {
      co_return tl::unexpected(reply.error());
    }
    root.erase(root.rfind('/'));
  }
}

}  // namespace

Result<> check_sees_queue(const Registration& registration) {
  if (registration.credentials[registration.forge == "gitea" ? "queue" : "owner"].is_object())
    return {};
  return bad_input("{}; run `gpu-runner unregister --url {} --name {}`, and register again",
                   needs_to_see_queue, registration.url, registration.name);
}

Result<std::vector<Registration>> load_registrations(const fs::path& state_folder) {
  const fs::path folder = folder_of(state_folder);
  if (::access(folder.c_str(), R_OK | X_OK) != 0 && errno != ENOENT) {
    return fail_errno("cannot read {}", folder.string());
  }
  std::vector<Registration> registrations;
  for (const std::string& name : list_folder(folder)) {
    if (!name.ends_with(".json")) continue;
    TRY_ASSIGN(Registration registration, load(folder / name));
    registrations.push_back(std::move(registration));
  }
  std::ranges::sort(registrations, {},
                    [](const Registration& each) { return std::tie(each.url, each.name); });
  return registrations;
}

Result<Fd> lock_registrations(const fs::path& state_folder) {
  TRY(make_folders(folder_of(state_folder), 0700));
  return lock_file(folder_of(state_folder) / ".lock");
}

Result<> save_registration(const fs::path& state_folder, const Registration& registration) {
  const Object stored{{"format", format_version},
                      {"forge", registration.forge},
                      {"url", registration.url},
                      {"name", registration.name},
                      {"labels", registration.labels},
                      {"ca_pem", registration.ca_pem},
                      {"credentials", registration.credentials}};
  return replace_file(file_of(state_folder, registration),
                      to_json(stored, JsonLayout::indented) + "\n", 0600);
}

Result<> remove_registration(const fs::path& state_folder, const Registration& registration) {
  const fs::path file = file_of(state_folder, registration);
  // A draft holds credentials too.
  remove_drafts_of(file);
  if (::unlink(file.c_str()) != 0) return fail_errno("cannot remove {}", file.string());
  return {};
}

Result<Url> parse_forge_url(std::string_view text) {
  auto url = parse_url(trim(text));
  if (!url) return bad_input("--url: {}", url.error().message);
  if (!url->user.empty() || contains(url->target, "?")) {
    return bad_input("--url: give the forge's address without a user, password or query");
  }
  while (url->target.size() > 1 && url->target.ends_with('/')) {
    url->target.pop_back();
  }
  return url;
}

std::string forge_url_text(const Url& url) {
  return url.target == "/" ? url.origin() : url.text();
}

Task<Result<DetectedForge>> detect_forge(HttpClient http, Url url, std::string forge) {
  if (forge == "github" || (forge.empty() && is_hosted_by_github(url.host)))
    co_return on_github(url);
  const auto root = co_await find_gitea_root(http, url);
  if (root) co_return DetectedForge{"gitea", *root};
  if (forge.empty() && root.error().kind != GiteaError::Kind::transient) {
    const bool enterprise = co_await is_enterprise_server(http, url);
    if (enterprise) co_return on_github(url);
  }
  co_return fail("cannot register with {}: {}", forge_url_text(url), root.error().message);
}

}  // namespace gpu_runner
