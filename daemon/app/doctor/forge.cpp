// What `doctor` asks a Gitea or Forgejo.
#include <ctime>

#include "daemon/app/doctor/findings.hpp"
#include "daemon/loop/async.hpp"
#include "protocol/http/client.hpp"

namespace gpu_runner::doctor {
namespace {

using enum Finding::Level;

constexpr std::chrono::seconds tolerated_skew{60};

Task<Result<HttpResponse>> ask_health(Registration registration) {
  CO_TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  const HttpRequest request{.url = registration.url + "/api/healthz"};
  const auto response = co_await http.send(request);
  if (!response) co_return fail("{}", response.error().message);
  co_return *response;
}

// Zero if the answer has no date.
std::chrono::seconds skew_from(const HttpResponse& response) {
  std::tm parts{};
  const std::string date(response.header("Date"));
  if (::strptime(date.c_str(), "%a, %d %b %Y %T", &parts) == nullptr) return {};
  return std::chrono::abs(std::chrono::seconds(::timegm(&parts) - std::time(nullptr)));
}

}  // namespace

Findings check_gitea(const Registration& registration) {
  const auto response = run_to_result(ask_health(registration));
  if (!response) {
    return {{"forge", problem,
             fmt::format("{}: {}; check the server, the network and the proxy", registration.url,
                         response.error().message)}};
  }
  if (!response->ok()) {
    return {{"forge", problem,
             fmt::format("{} reports status {} for its health; see the server's log",
                         registration.url, response->status)}};
  }
  Findings findings{{"forge", ok, fmt::format("{} answers", registration.url)}};
  if (const auto skew = skew_from(*response); skew > tolerated_skew) {
    findings.push_back({"clock", warning,
                        fmt::format("it differs by {} from that of {}; set both by NTP",
                                    describe_duration(skew), registration.url)});
  }
  return findings;
}

}  // namespace gpu_runner::doctor
