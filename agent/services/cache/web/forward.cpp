#include "agent/services/cache/web/forward.hpp"

#include "protocol/http/blocking.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

// Gitea 1.25 refuses a CreateArtifact with the fields of version 7.
Result<std::string> as_version_4(const Value& request) {
  const std::string& type = request["mime_type"].string();
  if (!type.empty() && type != "application/zip") {
    return bad_input(
        "the forge refused this artifact, and may take only zipped ones; remove 'archive: false' "
        "or upgrade the forge");
  }
  Object older;
  for (const auto& [name, value] : request.object()) {
    if (name != "mime_type") older.set(name, value);
  }
  older.set("version", 4);
  return to_json(older);
}

HttpRequest request_for(const Call& call, const Forge& forge, std::string body) {
  const std::string& base = forge.results_url;
  HttpRequest request{.method = "POST",
                      .url = base.substr(0, base.find_last_not_of('/') + 1) + call.path(),
                      .body = std::move(body),
                      .timeout = std::chrono::minutes(3)};
  for (const auto* name : {"Authorization", "Content-Type", "Accept", "User-Agent"}) {
    if (!call.header(name).empty()) request.headers.emplace_back(name, call.header(name));
  }
  return request;
}

Reply reply_from(HttpResponse response) {
  Reply reply{.status = response.status, .body = std::move(response.body)};
  for (const auto* name : {"Content-Type", "Retry-After"}) {
    if (!response.header(name).empty()) reply.headers.emplace_back(name, response.header(name));
  }
  return reply;
}

}  // namespace

Answer forward(Call& call, const Forge& forge) {
  if (forge.results_url.empty() || call.method() != "POST" || !call.path().starts_with("/twirp/") ||
      contains(call.path(), "..") || contains(call.path(), "%")) {
    return no_such_call();
  }
  TRY_ASSIGN(const std::string body, call.text());
  BlockingClient client(forge.ca_pem);
  auto response = client.send(request_for(call, forge, body));
  if (forge.refuses_newer_artifacts && response && !response->ok() &&
      call.path().ends_with("/CreateArtifact")) {
    const Value request = parse_json(body).value_or(Value());
    if (request["version"].integer() > 4 || !request["mime_type"].is_null()) {
      TRY_ASSIGN(std::string older, as_version_4(request));
      response = client.send(request_for(call, forge, std::move(older)));
    }
  }
  if (!response) return refusal(502, "cannot reach the forge: " + response.error().message);
  return reply_from(std::move(*response));
}

}  // namespace gpu_runner::actions_cache
