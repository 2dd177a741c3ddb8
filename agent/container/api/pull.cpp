#include "agent/container/api/pull.hpp"

#include <algorithm>
#include <array>

#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using namespace std::chrono_literals;

constexpr int attempts = 3;

// Logs each change of a layer's state, and now and then how many bytes have come.
class PullProgress {
 public:
  explicit PullProgress(StepLog& log) : log_(log) {}

  void take(const Value& report) {
    const std::string& status = report["status"].string();
    const std::string& id = report["id"].string();
    const Value& detail = report["progressDetail"];
    if (status.empty()) return;
    if (!detail["current"].is_number()) {
      log_.say(id.empty() ? status : fmt::format("{}: {}", id, status));
    } else if (Clock::now() >= next_) {
      next_ = Clock::now() + 5s;
      log_.say(fmt::format("{}: {} {:.0f} of {:.0f} MB", id, status,
                           detail["current"].number() / 1e6, detail["total"].number() / 1e6));
    }
  }

 private:
  StepLog& log_;
  Clock::time_point next_ = Clock::now() + 2s;
};

// Without a tag the engine would pull all of them.
std::string pull_target(const WantedImage& image) {
  const std::string& name = image.name;
  std::size_t cut = name.find('@');
  if (cut == std::string::npos) cut = name.find(':', name.rfind('/') + 1);
  const std::string tag = cut == std::string::npos ? "latest" : name.substr(cut + 1);
  // Beside a digest, a tag means nothing.
  const std::string tagged = name.substr(0, cut);
  const std::string repository = tagged.substr(0, tagged.find(':', tagged.rfind('/') + 1));
  return fmt::format("/images/create?fromImage={}&tag={}{}{}", escape_url_component(repository),
                     escape_url_component(tag), image.platform.empty() ? "" : "&platform=",
                     escape_url_component(image.platform));
}

HttpHeaders login_headers(const WantedImage& image) {
  if (image.login.password.empty()) return {};
  std::string encoded = to_base64(to_json(Object{{"username", image.login.user},
                                                 {"password", image.login.password},
                                                 {"serveraddress", registry_of(image.name)}}));
  std::ranges::replace(encoded, '+', '-');
  std::ranges::replace(encoded, '/', '_');
  return {{"X-Registry-Auth", encoded}};
}

// The engines pass on a registry's answer as text only.
bool is_refusal(const std::string& message) {
  const std::string text = to_lower(message);
  return std::ranges::any_of(
      std::array{"unauthorized", "denied", "no basic auth", "authentication", "invalid username",
                 "manifest unknown", "not found", "no matching manifest", "invalid reference"},
      [&](const char* words) { return contains(text, words); });
}

// The outer error is final; the inner one is the engine's word on the registry.
Result<Result<>> try_pull(const Client& client, const WantedImage& image, bool has_copy,
                          StepLog& log) {
  // Podman says nothing while a layer comes.
  const Call call{.method = "POST",
                  .target = pull_target(image),
                  .headers = login_headers(image),
                  .patience = 2h};
  TRY_ASSIGN(Answer answer, client.ask(call));
  if (answer.status == 403 && has_copy) {
    // No job may replace an image that the operator put there. If the policy forbids the image
    // altogether, it refuses the container too.
    log.say(answer.read_message());
    return Result<Result<>>(tl::in_place);
  }
  if (answer.status == 403) return fail("{}", answer.read_message());
  if (!answer.ok()) return Result<Result<>>(tl::in_place, fail("{}", answer.read_message()));
  PullProgress progress(log);
  return Result<Result<>>(
      tl::in_place, read_reports(answer, [&](const Value& report) { progress.take(report); }));
}

Result<> pull(const Client& client, const WantedImage& image, bool has_copy, StepLog& log) {
  for (int attempt = 1;; ++attempt) {
    TRY_ASSIGN(Result<> pulled, try_pull(client, image, has_copy, log));
    if (pulled || client.should_stop()) return pulled;
    const std::string& cause = pulled.error().message;
    if (is_refusal(cause)) {
      return fail("Cannot pull {}: {}. Check the image's name, and {}", image.name, cause,
                  image.login.password.empty() ? "give `credentials` if it is private"
                                               : "its `credentials`");
    }
    if (has_copy) {
      log.warning(fmt::format("Cannot pull {}, so the node's copy is used: {}", image.name, cause));
      return {};
    }
    if (attempt == attempts) {
      return fail("Cannot pull {}: {}. Check the registry's name; if it is down, run the job again",
                  image.name, cause);
    }
    log.say(fmt::format("The pull failed and is tried again: {}", cause));
    TRY(client.pause(attempt * 1s));
  }
}

}  // namespace

Result<> provide_image(const Client& client, const WantedImage& image, StepLog& log) {
  TRY_ASSIGN(const Answer found,
             client.ask({.target = fmt::format("/images/{}/json", escape_url_path(image.name))}));
  // Podman gives this prefix to images that come from no registry.
  const bool is_local = registry_of(image.name) == "localhost";
  if (found.ok() && (image.pull != Pull::always || is_local)) return {};
  if (image.pull == Pull::never) {
    return fail(
        "The image {} is not on this node, and the pull policy is \"never\"; load it, or "
        "change containers.pull",
        image.name);
  }
  log.say(fmt::format("##[group]Pull {}", image.name));
  auto pulled = pull(client, image, found.ok(), log);
  log.line("##[endgroup]");
  return pulled;
}

std::string registry_of(std::string_view image) {
  const std::string_view first = image.substr(0, image.find('/'));
  const bool is_host = first == "localhost" || first.find_first_of(".:") != std::string::npos;
  return is_host && first != image ? std::string(first) : "";
}

}  // namespace gpu_runner::container
