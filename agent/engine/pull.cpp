#include "agent/engine/pull.hpp"

#include <algorithm>
#include <array>

#include "agent/common/engine/terms.hpp"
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
  PullProgress(StepLog& log, std::string name) : log_(log), name_(std::move(name)) {}

  void take(const Value& report) {
    const std::string& status = report["status"].string();
    const std::string& id = report["id"].string();
    const Value& detail = report["progressDetail"];
    if (status.empty()) return;
    if (!std::exchange(is_open_, true)) log_.say("##[group]Pull " + name_);
    if (report["warning"].boolean()) {
      log_.warning(status);
    } else if (!detail["current"].is_number()) {
      log_.say(id.empty() ? status : fmt::format("{}: {}", id, status));
    } else if (Clock::now() >= next_) {
      next_ = Clock::now() + 5s;
      log_.say(fmt::format("{}: {} {:.0f} of {:.0f} MB", id, status,
                           detail["current"].number() / 1e6, detail["total"].number() / 1e6));
    }
  }

  void close() {
    if (is_open_) log_.line("##[endgroup]");
  }

 private:
  StepLog& log_;
  std::string name_;
  bool is_open_ = false;
  Clock::time_point next_ = Clock::now() + 2s;
};

// Without a tag the engine would pull all of them.
std::string pull_target(const PullRequest& image) {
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

std::string encoded_login(const WantedImage& image) {
  if (image.login.password.empty()) return {};
  std::string encoded = to_base64(to_json(Object{{"username", image.login.user},
                                                 {"password", image.login.password},
                                                 {"serveraddress", registry_of(image.name)}}));
  std::ranges::replace(encoded, '+', '-');
  std::ranges::replace(encoded, '/', '_');
  return encoded;
}

// These have their remedy, and another try would change nothing.
bool is_from_node(const std::string& message) {
  return std::ranges::any_of(
      std::to_array<std::string_view>({engine::refusal_mark, engine::no_engine_mark,
                                       "has no container engine", "engine does not answer",
                                       "store gave no answer", "No space left on device",
                                       "change containers.pull", "from a newer gpu-runner"}),
      [&](std::string_view words) { return contains(message, words); });
}

Result<> pull(const Client& client, const WantedImage& image, const Report& report) {
  const PullRequest request{image.name, image.platform, encoded_login(image), image.pull};
  for (int attempt = 1;; ++attempt) {
    Result<> pulled = pull_image(client, request, report);
    if (pulled || client.should_stop() || is_from_node(pulled.error().message)) return pulled;
    const std::string& cause = pulled.error().message;
    if (is_refusal(cause)) {
      return fail("Cannot pull {}: {}. Check the image's name, and {}", image.name, cause,
                  image.login.password.empty() ? "give `credentials` if it is private"
                                               : "its `credentials`");
    }
    if (attempt == attempts) {
      return fail("Cannot pull {}: {}. Check the registry's name; if it is down, run the job again",
                  image.name, cause);
    }
    report(Object{{"status", "The pull failed and is tried again: " + cause}});
    TRY(client.pause(attempt * 1s));
  }
}

}  // namespace

Result<> provide_image(const Client& client, const WantedImage& image, StepLog& log) {
  PullProgress progress(log, image.name);
  auto pulled = pull(client, image, [&](const Value& report) { progress.take(report); });
  progress.close();
  return pulled;
}

Result<> pull_image(const Client& client, const PullRequest& request, const Report& report) {
  // Podman says nothing while a layer comes.
  Call call{.method = "POST", .target = pull_target(request), .patience = 2h};
  if (!request.login.empty()) call.headers.emplace_back("X-Registry-Auth", request.login);
  if (request.policy) {
    call.headers.emplace_back(policy_header, std::to_string(static_cast<int>(*request.policy)));
  }
  TRY_ASSIGN(Answer answer, client.open(call));
  return read_reports(answer, report);
}

// The engines pass on a registry's answer as text only.
bool is_refusal(const std::string& message) {
  const std::string text = to_lower(message);
  return std::ranges::any_of(
      std::array{"unauthorized", "denied", "no basic auth", "authentication", "invalid username",
                 "manifest unknown", "not found", "no matching manifest", "invalid reference"},
      [&](const char* words) { return contains(text, words); });
}

bool is_final(const std::string& message) {
  return is_refusal(message) || is_from_node(message);
}

std::string registry_of(std::string_view image) {
  const std::string_view first = image.substr(0, image.find('/'));
  const bool is_host = first == "localhost" || first.find_first_of(".:") != std::string::npos;
  return is_host && first != image ? std::string(first) : "";
}

}  // namespace gpu_runner::container
