#include "protocol/gitea/queue.hpp"

#include <map>
#include <optional>
#include <utility>

#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Kind = GiteaError::Kind;

constexpr std::string_view on_gitea = "/actions/jobs";
constexpr std::string_view on_forgejo = "/actions/runners/jobs";

struct Owner {
  // Below /api/v1.
  std::string path;
  // For an error.
  std::string needs;
};

Task<GiteaResult<Value>> get(HttpClient http, std::string url, std::string token) {
  const HttpRequest request{.url = std::move(url),
                            .headers = {{"Authorization", "token " + token}},
                            .timeout = std::chrono::seconds(20),
                            // A repository or an organization may have been renamed.
                            .redirects = 3};
  const auto response = co_await http.send(request);
  if (!response) co_return tl::unexpected(GiteaError{.message = response.error().message});
  const int status = response->status;
  static const std::map<int, const char*> refusals{
      {401, "the server knows no such access token"},
      {403, "the token or its user lacks the right"},
      {404, "the server shows this token no such repository, organization or list of jobs"}};
  if (const auto refusal = refusals.find(status); refusal != refusals.end()) {
    co_return tl::unexpected(GiteaError{Kind::queue_closed, refusal->second});
  }
  if (!response->ok()) co_return tl::unexpected(classify_gitea_error(*response));
  const auto body = parse_json(response->body);
  if (!body) co_return tl::unexpected(GiteaError{Kind::not_gitea, "the reply is not JSON"});
  co_return *body;
}

Task<Owner> find_owner(HttpClient http, std::string url, std::string page, std::string token) {
  auto names = split(page, '/');
  std::erase(names, "");
  if (names.empty() || names[0] == "-") {
    co_return Owner{"/admin", "an administrator's token with the scope read:admin"};
  }
  const Owner user{"/user", "that user's token with the scope read:user"};
  if (names[0] == "user") co_return user;
  const bool is_in_settings = names[0] == "org" && names.size() > 1;
  if (names.size() > 1 && !is_in_settings) {
    if (names[1].ends_with(".git")) names[1] = fs::path(names[1]).stem();
    co_return Owner{fmt::format("/repos/{}/{}", names[0], names[1]),
                    "the token of one of the repository's owners, with the scope read:repository"};
  }
  const std::string& name = names[is_in_settings ? 1 : 0];
  const auto holder = co_await get(http, url + "/api/v1/user", token);
  if (holder && equals_ignoring_case((*holder)["login"].string(), name)) co_return user;
  co_return Owner{"/orgs/" + name,
                  "an owner's token with the scope read:organization, or read:user for a user"};
}

}  // namespace

Task<Result<GiteaQueue>> GiteaQueue::find(HttpClient http, std::string url, std::string page,
                                          std::string token) {
  const Owner owner = co_await find_owner(http, url, page, token);
  const std::vector<std::string> no_labels;
  std::optional<GiteaError> refusal;
  for (const std::string_view place : {on_gitea, on_forgejo}) {
    const GiteaQueue queue{owner.path + std::string(place), token};
    const auto listed = co_await queue.list(http, url, no_labels);
    if (listed) co_return queue;
    if (!refusal) refusal = listed.error();
  }
  const GiteaError error = refusal.value_or(GiteaError());
  if (error.kind != Kind::queue_closed) co_return fail("{}", error.message);
  co_return fail(
      "{}. For this --url it must be {}, and come after the registration token. Gitea must be 1.25 "
      "or later",
      error.message, owner.needs);
}

Task<bool> GiteaQueue::may_own_runner(HttpClient http, std::string url, std::int64_t runner) const {
  if (path.ends_with(on_forgejo)) co_return true;
  const std::string owner = path.substr(0, path.size() - on_gitea.size());
  const auto found =
      co_await get(http, fmt::format("{}/api/v1{}/actions/runners/{}", url, owner, runner), token);
  co_return found || found.error().kind != Kind::queue_closed;
}

Task<GiteaResult<std::vector<ListedJob>>> GiteaQueue::list(HttpClient http, std::string url,
                                                           std::vector<std::string> labels) const {
  const std::string address = url + "/api/v1" + path;
  std::vector<ListedJob> jobs;
  // Forgejo has no pages, also lists what runs, and before version 15 lists nothing without labels.
  if (path.ends_with(on_forgejo)) {
    const std::string query = "?labels=" + escape_url_component(join(labels, ","));
    CO_TRY_ASSIGN(const Value reply, co_await get(http, address + query, token));
    for (const Value& job : reply.array()) {
      if (job["status"].string() != "waiting") continue;
      jobs.push_back({job["id"].integer(), job["name"].string(), job["runs_on"].strings()});
    }
    co_return jobs;
  }
  for (int page = 1;; ++page) {
    const std::string query = fmt::format("?status=queued&limit=50&page={}", page);
    CO_TRY_ASSIGN(const Value reply, co_await get(http, address + query, token));
    if (!reply["total_count"].is_number()) {
      co_return tl::unexpected(GiteaError{Kind::not_gitea, "the reply is not a list of jobs"});
    }
    for (const Value& job : reply["jobs"].array()) {
      jobs.push_back({job["id"].integer(), job["name"].string(), job["labels"].strings()});
    }
    if (reply["jobs"].array().empty() || std::ssize(jobs) >= reply["total_count"].integer()) {
      co_return jobs;
    }
  }
}

}  // namespace gpu_runner
