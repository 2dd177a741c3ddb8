#include "agent/worker/container/api/image.hpp"

#include <algorithm>

#include "agent/engine/pull.hpp"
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

std::string encoded_login(const WantedImage& image) {
  if (image.login.password.empty()) return {};
  std::string encoded = to_base64(to_json(Object{{"username", image.login.user},
                                                 {"password", image.login.password},
                                                 {"serveraddress", registry_of(image.name)}}));
  std::ranges::replace(encoded, '+', '-');
  std::ranges::replace(encoded, '/', '_');
  return encoded;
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

}  // namespace gpu_runner::container
