#include "daemon/forge/gitea/called_workflows.hpp"

#include "agent/services/mirrors/remote_file.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/http/backoff.hpp"
#include "protocol/http/url.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

constexpr int most_tries = 5;
constexpr int kept_format = 1;

std::string file_name_for(const WorkflowLocation& location) {
  const auto key = fmt::format("{}\n{}\n{}\n{}", location.server, location.repository,
                               location.path, location.ref);
  return fmt::format("called-{}.json", sha256_hex(key));
}

}  // namespace

// With a task's token the API serves only that task's repository; git also serves public ones.
Task<Result<WorkflowText>> GiteaWorkflowFetcher::fetch(WorkflowLocation location) {
  const fs::path file = pending_.folder() / file_name_for(location);
  if (const auto kept = load_document(file, kept_format)) {
    co_return WorkflowText{(*kept)["text"].string(), (*kept)["commit"].string()};
  }
  auto reading = location.local ? read_through_api(location) : read_through_git(location);
  CO_TRY_ASSIGN(WorkflowText read, co_await std::move(reading));
  const auto stored =
      store_document(file, kept_format, {{"text", read.text}, {"commit", read.commit}});
  if (!stored) log_warning("a called workflow is not kept: {}", stored.error().message);
  co_return read;
}

Task<Result<WorkflowText>> GiteaWorkflowFetcher::read_through_api(
    const WorkflowLocation& location) const {
  const HttpRequest request{
      .url = fmt::format("{}/api/v1/repos/{}/raw/{}?ref={}", forge_.registration.url,
                         escape_url_path(location.repository), escape_url_path(location.path),
                         escape_url_component(location.commit)),
      .headers = {{"Authorization", "token " + token_}},
      .redirects = 3};
  Backoff backoff(std::chrono::seconds(1), std::chrono::seconds(8));
  for (int tries = 1;; ++tries) {
    auto response = co_await forge_.http.send(request);
    if (response && response->ok()) co_return WorkflowText{response->body, location.commit};
    if (response && response->status == 404) {
      co_return fail("{} has no file {} at {}", location.repository, location.path,
                     location.commit);
    }
    const bool away = !response || (response->status >= 502 && response->status <= 504);
    const bool passing = away || (response->status >= 500 && tries < most_tries);
    if (!passing || is_stopped_() || forge_.queue.stops_its_jobs()) {
      const std::string cause =
          response ? fmt::format("status {}", response->status) : response.error().message;
      co_return fail("cannot read {} from {}: {}", location.path, location.repository, cause);
    }
    co_await sleep_for(backoff.next());
  }
}

Task<Result<WorkflowText>> GiteaWorkflowFetcher::read_through_git(
    const WorkflowLocation& location) const {
  const std::string& own_server = forge_.registration.url;
  const std::string& server = location.server.empty() ? own_server : location.server;
  const RemoteFileRequest request{.url = server + "/" + location.repository,
                                  .ref = location.commit.empty() ? location.ref : location.commit,
                                  .path = location.path,
                                  .token = server == own_server ? token_ : "",
                                  .ca_pem = forge_.registration.ca_pem};
  Result<RemoteFile> file;
  const std::function<void()> read = [&] {
    file = read_remote_file_as(forge_.fetching_user, request);
  };
  co_await run_blocking(read);
  if (!file) co_return Failure(file.error());
  co_return WorkflowText{std::move(file->text), std::move(file->commit)};
}

}  // namespace gpu_runner
