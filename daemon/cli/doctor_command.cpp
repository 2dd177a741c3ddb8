// `doctor`: checks the node's registrations with GitHub against their servers.
#include "daemon/cli/commands.hpp"
#include "daemon/cli/terminal.hpp"
#include "daemon/loop/interrupt.hpp"
#include "daemon/sources/github/setup/checkup.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

class Doctor {
 public:
  Doctor(const Invocation& invocation, const DoctorOptions& options)
      : invocation_(invocation), options_(options), terminal_(invocation.json ? stderr : stdout) {}

  Result<int> run() {
    TRY_ASSIGN(auto registrations, load_registrations(invocation_.state_folder));
    std::erase_if(registrations, [](const Registration& each) { return each.forge != "github"; });
    if (registrations.empty() && options_.github) {
      return fail("this node is not registered with GitHub; run `gpu-runner register` first");
    }
    terminal_.print_line(fmt::format("gpu-runner {}, reporting protocol version {}", version(),
                                     invocation_.settings.github.protocol_version));
    if (registrations.empty())
      terminal_.print_line("There is no registration with GitHub to check.");
    for (const Registration& registration : registrations) {
      TRY(run_to_result(examine(registration)));
    }
    if (invocation_.json) print_json(Object{{"ok", healthy_}, {"checks", checks_}});
    return healthy_ ? EXIT_SUCCESS : EXIT_FAILURE;
  }

 private:
  Task<Result<>> examine(const Registration& registration) {
    terminal_.print_line(
        terminal_.sanitized(fmt::format("\n{} as '{}'", registration.url, registration.name)));
    const std::string& protocol_version = invocation_.settings.github.protocol_version;
    CO_TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
    Checkup checkup{.caller = GitHubCaller(http, protocol_version),
                    .protocol_version = protocol_version};
    CO_TRY_ASSIGN(checkup.site, parse_site(registration.url));
    CO_TRY_ASSIGN(checkup.account, read_account(registration));
    if (!options_.token.empty()) checkup.credential = OwnerCredential{options_.token};
    checkup.report = [&](const CallCheck& check) { show(registration, check); };
    // Whatever has been made by then is still removed.
    bool interrupted = false;
    const StopSignals signals(co_await boost::asio::this_coro::executor,
                              [&interrupted](int) { interrupted = true; });
    checkup.interrupted = [&interrupted] { return interrupted; };
    co_await check_github(checkup);
    co_return interrupted ? fail("interrupted") : Result<>();
  }

  void show(const Registration& registration, const CallCheck& check) {
    constexpr std::pair<std::string_view, Style> verdicts[] = {
        {"ok", Style::green}, {"differs", Style::red}, {"skipped", Style::dim}};
    const auto& [word, style] = verdicts[static_cast<std::size_t>(check.verdict)];
    healthy_ = healthy_ && check.verdict != CallCheck::Verdict::differs;
    const std::string text = check.call + (check.detail.empty() ? "" : ": " + check.detail);
    terminal_.print_line(terminal_.styled(style, fmt::format("  {:9}", word)) +
                         terminal_.sanitized(text));
    terminal_.flush();
    checks_.emplace_back(Object{{"url", registration.url},
                                {"name", registration.name},
                                {"call", check.call},
                                {"result", word},
                                {"detail", check.detail}});
  }

  const Invocation& invocation_;
  const DoctorOptions& options_;
  Terminal terminal_;
  Array checks_;
  bool healthy_ = true;
};

}  // namespace

Result<int> doctor_command(const Invocation& invocation, const DoctorOptions& options) {
  return Doctor(invocation, options).run();
}

}  // namespace gpu_runner
