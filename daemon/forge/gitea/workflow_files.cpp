#include "daemon/forge/gitea/workflow_files.hpp"

#include <chrono>
#include <set>
#include <utility>
#include <vector>

#include "agent/services/mirrors/remote_file.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/state/state_folder.hpp"
#include "daemon/workflow/frame.hpp"
#include "protocol/http/backoff.hpp"
#include "protocol/http/url.hpp"
#include "protocol/workflow/permissions.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int most_tries = 5;
constexpr int file_format = 1;

std::string file_name_for(const WorkflowLocation& location) {
  const auto key = fmt::format("{}\n{}\n{}\n{}", location.server, location.repository,
                               location.path, location.ref);
  return fmt::format("called-{}.json", sha256_hex(key));
}

class GiteaWorkflowFetcher : public WorkflowFetcher {
 public:
  GiteaWorkflowFetcher(const GiteaConnection& forge, const PendingJob& pending, std::string token,
                       std::function<bool()> is_stopped)
      : forge_(forge),
        pending_(pending),
        token_(std::move(token)),
        is_stopped_(std::move(is_stopped)) {}

  // With a task's token the API serves only that task's repository; git also serves public ones.
  Task<Result<WorkflowText>> fetch(WorkflowLocation location) override {
    const fs::path file = pending_.folder() / file_name_for(location);
    if (const auto kept = load_document(file, file_format)) {
      co_return WorkflowText{(*kept)["text"].string(), (*kept)["commit"].string()};
    }
    auto reading = location.local ? read_through_api(location) : read_through_git(location);
    CO_TRY_ASSIGN(WorkflowText read, co_await std::move(reading));
    const auto stored =
        store_document(file, file_format, {{"text", read.text}, {"commit", read.commit}});
    if (!stored) log_warning("a called workflow is not kept: {}", stored.error().message);
    co_return read;
  }

 private:
  Task<Result<WorkflowText>> read_through_api(const WorkflowLocation& location) const {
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

  Task<Result<WorkflowText>> read_through_git(const WorkflowLocation& location) const {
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

  const GiteaConnection& forge_;
  const PendingJob& pending_;
  std::string token_;
  std::function<bool()> is_stopped_;
};

// A task does not say which call it belongs to. So of the called jobs that have its key, it gets
// what all may do.
Task<std::string> read_called_cache_mode(WorkflowFetcher& fetcher, Workflow first,
                                         WorkflowLocation own, std::string job) {
  // Each with its caller's mode.
  std::vector<std::pair<Workflow, std::string>> files;
  files.emplace_back(std::move(first), "");
  std::set<std::string> seen;
  std::string mode;
  while (!files.empty()) {
    const auto file = std::move(files.back());
    files.pop_back();
    for (const JobDefinition& caller : file.first.jobs) {
      const std::string limit = cache_mode_within(caller.cache_mode, file.second);
      if (!caller.call || !seen.insert(to_string(caller.call->uses) + " " + limit).second) continue;
      const WorkflowLocation location = locate(caller.call->uses, own);
      const auto fetched = co_await fetcher.fetch(location);
      auto called = read_workflow(location.path, fetched ? fetched->text : "", Dialect::gitea_file);
      if (!called) {
        mode = cache_mode_within(limit, mode);
        continue;
      }
      if (const JobDefinition* found = called->find_job(job)) {
        mode = cache_mode_within(cache_mode_within(found->cache_mode, limit), mode);
      }
      files.emplace_back(std::move(*called), limit);
    }
  }
  co_return mode;
}

}  // namespace

std::unique_ptr<WorkflowFetcher> make_workflow_fetcher(const GiteaConnection& forge,
                                                       const PendingJob& pending, std::string token,
                                                       std::function<bool()> is_stopped) {
  return std::make_unique<GiteaWorkflowFetcher>(forge, pending, std::move(token),
                                                std::move(is_stopped));
}

Task<std::string> read_cache_mode(WorkflowFetcher& fetcher, const RunRequest& request,
                                  std::string job) {
  WorkflowLocation file = request.location;
  const std::string name = file.path;
  static constexpr std::string_view folders[] = {".gitea", ".github", ".forgejo"};
  for (const std::string_view folder : folders) {
    file.path = fmt::format("{}/workflows/{}", folder, name);
    const auto fetched = co_await fetcher.fetch(file);
    if (!fetched) continue;
    auto workflow = read_workflow(name, fetched->text, Dialect::gitea_file);
    if (!workflow) co_return contains(fetched->text, "cache-mode") ? "none" : "";
    if (request.trigger == Trigger::forge_call) {
      co_return co_await read_called_cache_mode(fetcher, std::move(*workflow), file, job);
    }
    if (const JobDefinition* found = workflow->find_job(job)) co_return found->cache_mode;
  }
  co_return "";
}

}  // namespace gpu_runner
