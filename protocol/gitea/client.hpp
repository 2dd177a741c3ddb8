// The runner service of Gitea and Forgejo: Connect calls with JSON bodies.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/gitea/error.hpp"
#include "protocol/gitea/report.hpp"
#include "protocol/http/client.hpp"

namespace gpu_runner {

struct GiteaCredentials {
  std::string uuid;
  std::string token;
};

struct FetchReply {
  // Rises whenever jobs become ready.
  std::int64_t tasks_version = 0;
  // For read_gitea_task(); null if no job matched.
  Value task;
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
  Task<GiteaResult<void>> declare(std::vector<std::string> labels) const;

  // Takes the oldest job that has only declared labels. The server does not look if
  // `tasks_version` is its own. Forgejo answers a repeated `request_key` with the same task.
  Task<GiteaResult<FetchReply>> fetch_task(std::int64_t tasks_version,
                                           std::string request_key) const;

  // Gives the task's result, if it has one on the server.
  Task<GiteaResult<std::optional<Outcome>>> update_task(const TaskState& state) const;

  // Gives the number of rows that the server has stored.
  Task<GiteaResult<std::int64_t>> update_log(std::int64_t task, const LogBatch& batch) const;

 private:
  [[nodiscard]] HttpRequest request_for(std::string_view method, const Value& body) const;
  // `secret` is hidden in the error, should the server repeat it.
  Task<GiteaResult<Value>> call(HttpRequest request, std::string secret) const;

  HttpClient http_;
  std::string url_;
  GiteaCredentials credentials_;
};

}  // namespace gpu_runner
