// The runner service of Gitea and Forgejo: Connect calls with JSON bodies.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/gitea/task.hpp"
#include "protocol/http/client.hpp"
#include "protocol/http/message.hpp"

namespace gpu_runner {

struct GiteaError {
  enum class Kind {
    transient,     // the same call may work later
    unregistered,  // the forge does not know this runner
    wrong_token,   // the registration token is not valid
    queue_closed,  // the user's token does not, or no longer, show the queue
    task_gone,     // the task does not exist, or is another runner's
    log_sealed,    // the task's log takes no more rows
    rejected,      // this request is malformed or too large
    not_gitea,     // something else answered, which may be passing
  };

  Kind kind = Kind::transient;
  std::string message;
  // Whether the forge may have acted on a call whose reply never came.
  bool reply_lost = false;
};

template <typename T>
using GiteaResult = tl::expected<T, GiteaError>;

// For a response that is not a success. Gitea gives every error the code "unknown", so its text
// counts as well as the codes that Forgejo sends.
[[nodiscard]] GiteaError classify_gitea_error(const HttpResponse& response);

struct GiteaCredentials {
  std::string uuid;
  std::string token;
  // Only as a registration gives it.
  std::int64_t id = 0;
};

struct FetchReply {
  // Rises whenever jobs become ready.
  std::int64_t tasks_version = 0;
  // For read_gitea_task(); null if no job matched.
  Value task;
};

struct DeclareReply {
  // Gitea has done so since 1.27, which is also the first version to name its capabilities.
  bool expands_calls = false;
};

// It must outlive its calls.
class GiteaClient {
 public:
  // `url` is the server's root, without a last slash.
  GiteaClient(HttpClient http, std::string url, GiteaCredentials credentials = {})
      : http_(std::move(http)), url_(std::move(url)), credentials_(std::move(credentials)) {}

  // The one call that needs no credentials.
  Task<GiteaResult<GiteaCredentials>> register_runner(std::string name, std::string token,
                                                      std::vector<std::string> labels) const;

  // Replaces the runner's labels.
  Task<GiteaResult<DeclareReply>> declare(std::vector<std::string> labels) const;

  // Takes the oldest job that has only declared labels. The server does not look if
  // `tasks_version` is its own. Forgejo answers a repeated `request_key` with the same task.
  Task<GiteaResult<FetchReply>> fetch_task(std::int64_t tasks_version,
                                           std::string request_key) const;

  // Whether the server says that it is a Forgejo which does so.
  Task<bool> knows_request_keys() const;

  // Gives the task's result, if it has one on the server. Gitea 1.27 says "cancelled" as soon as
  // that is asked for, and keeps the task and its token alive until it gets a result.
  Task<GiteaResult<std::optional<Outcome>>> update_task(const TaskState& state) const;

  // Gives the number of rows that the server has stored.
  Task<GiteaResult<std::int64_t>> update_log(std::int64_t task, const LogBatch& batch) const;

  // Replaces the summary of the step at this position, before the task has its result. It also
  // succeeds if the server keeps no summaries.
  Task<GiteaResult<void>> update_summary(const SummaryAddress& address, int position,
                                         const std::string& markdown) const;

 private:
  [[nodiscard]] HttpRequest request_for(std::string_view method, const Value& body) const;
  [[nodiscard]] HttpRequest summary_request(const SummaryAddress& address, int position,
                                            const std::string& markdown) const;
  // `secret` is hidden in the error, should the server repeat it.
  Task<GiteaResult<Value>> call(HttpRequest request, std::string secret,
                                HttpHeaders* reply_headers = nullptr) const;

  HttpClient http_;
  std::string url_;
  GiteaCredentials credentials_;
};

}  // namespace gpu_runner
