#include "agent/engine/pull.hpp"

#include <algorithm>
#include <array>

#include "agent/common/engine/interface.hpp"
#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using namespace std::chrono_literals;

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

}  // namespace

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

bool is_from_node(const std::string& message) {
  return std::ranges::any_of(
      std::to_array<std::string_view>({engine::refusal_mark, engine::no_engine_mark,
                                       "has no container engine", "engine does not answer",
                                       "store gave no answer", "No space left on device",
                                       "change containers.pull", "from a newer gpu-runner"}),
      [&](std::string_view words) { return contains(message, words); });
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
