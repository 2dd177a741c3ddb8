#include "protocol/gitea/client.hpp"

#include <array>

#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

using Kind = GiteaError::Kind;

struct Sign {
  std::string_view text;
  Kind kind;
};

constexpr std::array texts{
    Sign{"unregistered runner", Kind::unregistered},
    Sign{"registration token", Kind::wrong_token},
    Sign{"runner token", Kind::wrong_token},
    Sign{"invalid runner for task", Kind::task_gone},
    Sign{"resource does not exist", Kind::task_gone},
    Sign{"log file has been archived", Kind::log_sealed},
};

constexpr std::array codes{
    Sign{"unauthenticated", Kind::unregistered},
    Sign{"not_found", Kind::task_gone},
    Sign{"already_exists", Kind::log_sealed},
    Sign{"invalid_argument", Kind::rejected},
};

Kind kind_of_service_error(std::string_view code, std::string_view message) {
  for (const auto& sign : texts) {
    if (contains(message, sign.text)) return sign.kind;
  }
  for (const auto& sign : codes) {
    if (code == sign.text) return sign.kind;
  }
  return Kind::transient;
}

// A status without a service error is the word of a web server in front of the forge.
GiteaError classify_status(int status) {
  if (status == 413)
    return {Kind::rejected, "the request is too large for the server (status 413)"};
  if (status >= 500 || status == 408 || status == 429) {
    return {Kind::transient, fmt::format("the server is not available (status {})", status),
            status == 502 || status == 504};
  }
  if (status >= 300 && status < 400) {
    return {Kind::not_gitea,
            fmt::format("the server redirects (status {}); use the URL that it leads to", status)};
  }
  return {Kind::not_gitea,
          fmt::format("no runner service answers there (status {}); check the URL, and that "
                      "Actions are enabled",
                      status)};
}

}  // namespace

GiteaError classify_gitea_error(const HttpResponse& response) {
  const Value body = parse_json(response.body).value_or(Value());
  const std::string& code = body["code"].string();
  if (code.empty()) return classify_status(response.status);
  std::string_view message = body["message"].string();
  // Gitea wraps its own words in "rpc error: code = ... desc = ".
  constexpr std::string_view wrapper = " desc = ";
  if (const auto found = message.find(wrapper); found != std::string_view::npos) {
    message.remove_prefix(found + wrapper.size());
  }
  return {
      kind_of_service_error(code, message),
      fmt::format("the server says \"{}\"", utf8_prefix(message.empty() ? code : message, 300))};
}

namespace {

tl::unexpected<GiteaError> strange_reply() {
  return tl::unexpected(GiteaError{.kind = Kind::not_gitea,
                                   .message = "the reply is not that of a runner service",
                                   .reply_lost = true});
}

// A server that does not know the field ignores it.
Array capabilities() {
  return {Value("cancelling")};
}

}  // namespace

HttpRequest GiteaClient::request_for(std::string_view method, const Value& body) const {
  HttpRequest request{.method = "POST",
                      .url = fmt::format("{}/api/actions/runner.v1.RunnerService/{}", url_, method),
                      .headers = {{"Content-Type", "application/json"}},
                      .body = to_json(body),
                      .timeout = std::chrono::seconds(20),
                      .repeatable = true};
  if (!credentials_.uuid.empty()) {
    request.headers.emplace_back("x-runner-uuid", credentials_.uuid);
    request.headers.emplace_back("x-runner-token", credentials_.token);
  }
  return request;
}

Task<GiteaResult<Value>> GiteaClient::call(HttpRequest request, std::string secret,
                                           HttpHeaders* reply_headers) const {
  const auto response = co_await http_.send(std::move(request));
  if (!response) {
    co_return tl::unexpected(
        GiteaError{.message = response.error().message, .reply_lost = response.error().maybe_sent});
  }
  if (!response->ok()) {
    GiteaError error = classify_gitea_error(*response);
    // A shorter one is a typo, and hiding it would garble the server's words.
    if (secret.size() >= 16) error.message = replace_all(error.message, secret, "***");
    co_return tl::unexpected(std::move(error));
  }
  if (reply_headers != nullptr) *reply_headers = response->headers;
  Value reply = parse_json(response->body).value_or(Value());
  if (!reply.is_object()) co_return strange_reply();
  co_return reply;
}

Task<GiteaResult<GiteaCredentials>> GiteaClient::register_runner(
    std::string name, std::string token, std::vector<std::string> labels) const {
  const Object body{{"name", name},
                    {"token", token},
                    {"version", version()},
                    {"labels", labels},
                    {"capabilities", capabilities()}};
  HttpRequest request = request_for("Register", body);
  request.repeatable = false;
  CO_TRY_ASSIGN(const Value reply, co_await call(std::move(request), token));
  GiteaCredentials given{reply["runner"]["uuid"].string(), reply["runner"]["token"].string(),
                         reply["runner"]["id"].integer()};
  if (given.uuid.empty() || given.token.empty()) co_return strange_reply();
  co_return given;
}

Task<GiteaResult<DeclareReply>> GiteaClient::declare(std::vector<std::string> labels) const {
  const Object body{{"version", version()}, {"labels", labels}, {"capabilities", capabilities()}};
  HttpRequest request = request_for("Declare", body);
  HttpHeaders headers;
  CO_TRY_ASSIGN(const Value reply, co_await call(std::move(request), credentials_.token, &headers));
  if (!reply["runner"].is_object()) co_return strange_reply();
  co_return DeclareReply{!find_header(headers, "X-Gitea-Actions-Capabilities").empty()};
}

Task<GiteaResult<FetchReply>> GiteaClient::fetch_task(std::int64_t tasks_version,
                                                      std::string request_key) const {
  HttpRequest request =
      request_for("FetchTask", Object{{"tasksVersion", std::to_string(tasks_version)}});
  request.headers.emplace_back("x-runner-request-key", request_key);
  // Gitea never hands a task out again, so giving up on this reply may lose a job.
  request.timeout = std::chrono::minutes(1);
  request.repeatable = false;
  request.body_limit = 64 * mib;
  CO_TRY_ASSIGN(const Value reply, co_await call(std::move(request), credentials_.token));
  FetchReply fetched{reply["tasksVersion"].integer(), reply["task"]};
  if (!fetched.task.is_null() && fetched.task["id"].integer() <= 0) co_return strange_reply();
  co_return fetched;
}

Task<bool> GiteaClient::knows_request_keys() const {
  const HttpRequest request{.url = url_ + "/api/forgejo/v1/version",
                            .timeout = std::chrono::seconds(5)};
  const auto response = co_await http_.send(request);
  if (!response || !response->ok()) co_return false;
  const std::string release = parse_json(response->body).value_or(Value())["version"].string();
  co_return parse_integer(release.substr(0, release.find('.'))).value_or(0) >= 15;
}

Task<GiteaResult<std::optional<Outcome>>> GiteaClient::update_task(const TaskState& state) const {
  HttpRequest request = request_for("UpdateTask", update_task_request(state));
  CO_TRY_ASSIGN(const Value reply, co_await call(std::move(request), credentials_.token));
  if (reply["state"]["id"].integer() != state.id) co_return strange_reply();
  co_return parse_gitea_result(reply["state"]["result"]);
}

Task<GiteaResult<std::int64_t>> GiteaClient::update_log(std::int64_t task,
                                                        const LogBatch& batch) const {
  HttpRequest request = request_for("UpdateLog", update_log_request(task, batch));
  CO_TRY_ASSIGN(const Value reply, co_await call(std::move(request), credentials_.token));
  if (reply["ackIndex"].integer() < 0) co_return strange_reply();
  co_return reply["ackIndex"].integer();
}

HttpRequest GiteaClient::summary_request(const SummaryAddress& address, int position,
                                         const std::string& markdown) const {
  if (address.is_forgejo) {
    const Object summary{{"stepNumber", std::to_string(position)}, {"content", markdown}};
    return request_for("UpdateStepSummary", Object{{"taskId", std::to_string(address.task)},
                                                   {"summaries", Array(1, summary)}});
  }
  return {.method = "PUT",
          .url = fmt::format(
              "{}/api/actions_pipeline/_apis/pipelines/workflows/{}/jobs/{}/steps/{}/summary", url_,
              address.run, address.job, position),
          .headers = {{"Authorization", "Bearer " + address.token},
                      {"Content-Type", "text/markdown; charset=utf-8"}},
          .body = markdown,
          .repeatable = true};
}

Task<GiteaResult<void>> GiteaClient::update_summary(const SummaryAddress& address, int position,
                                                    const std::string& markdown) const {
  if (!address.is_forgejo && address.job <= 0) co_return GiteaResult<void>();
  HttpRequest request = summary_request(address, position, markdown);
  const auto response = co_await http_.send(std::move(request));
  if (!response) co_return tl::unexpected(GiteaError{.message = response.error().message});
  const int status = response->status;
  if (response->ok() || status == 404 || status == 405 || status == 501) {
    co_return GiteaResult<void>();
  }
  const bool is_passing = classify_gitea_error(*response).kind == Kind::transient;
  co_return tl::unexpected(GiteaError{is_passing ? Kind::transient : Kind::rejected,
                                      fmt::format("the server answers with status {}", status)});
}

}  // namespace gpu_runner
