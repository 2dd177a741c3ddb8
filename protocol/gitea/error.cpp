#include "protocol/gitea/error.hpp"

#include <array>

#include "protocol/value/json.hpp"
#include "support/text.hpp"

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
    return {Kind::transient, fmt::format("the server is not available (status {})", status)};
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

}  // namespace gpu_runner
