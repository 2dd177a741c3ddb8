// `doctor`: checks the node, and its registrations against their servers.
#include <algorithm>
#include <set>

#include "daemon/app/commands.hpp"
#include "daemon/app/doctor/findings.hpp"
#include "daemon/app/operate/gpu_states.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/forge/github/setup/checkup.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/loop/async.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

class Doctor {
 public:
  Doctor(const Invocation& invocation, const DoctorOptions& options)
      : invocation_(invocation), options_(options), terminal_(invocation.json ? stderr : stdout) {}

  Result<int> run() {
    const auto loaded = load_registrations(invocation_.state_folder);
    if (options_.github) TRY(loaded);
    const auto registrations = loaded.value_or(std::vector<Registration>());
    if (options_.github && std::ranges::none_of(registrations, is_github)) {
      return fail("this node is not registered with GitHub; run `gpu-runner register` first");
    }
    terminal_.print_line(fmt::format("gpu-runner {}, reporting protocol version {}", version(),
                                     invocation_.settings.github.protocol_version));
    if (!options_.github) TRY(examine_node(loaded));
    for (const Registration& registration : registrations) {
      if (is_github(registration)) TRY(run_to_result(examine(registration)));
    }
    if (invocation_.json) {
      print_json(Object{{"ok", healthy_}, {"findings", findings_}, {"checks", checks_}});
    }
    return healthy_ ? EXIT_SUCCESS : EXIT_FAILURE;
  }

 private:
  static bool is_github(const Registration& registration) { return registration.forge == "github"; }

  Result<> examine_node(const Result<std::vector<Registration>>& registrations) {
    const Settings& settings = invocation_.settings;
    terminal_.print_line("");
    // Before discovery, whose threads a fork would not survive.
    show_findings(doctor::check_host(settings, invocation_.state_folder));
    show_findings(doctor::check_programs(settings));
    TRY(examine_gpus());
    if (!registrations) {
      show_findings({{"forge", doctor::Finding::Level::problem, registrations.error().message}});
      return {};
    }
    if (registrations->empty()) {
      show_findings(
          {{"forge", doctor::Finding::Level::warning, "there is none; run gpu-runner register"}});
    }
    for (const Registration& registration : *registrations) {
      if (!is_github(registration)) show_findings(doctor::check_gitea(registration));
    }
    return {};
  }

  Result<> examine_gpus() {
    const Settings& settings = invocation_.settings;
    const fs::path& state_folder = invocation_.state_folder;
    const auto machine = discover_owned_machine(invocation_.machine, settings.node, state_folder);
    if (machine) {
      show_findings(doctor::check_gpus(*machine, settings, state_folder));
      show_unreachable(*machine);
      return {};
    }
    // A wrong --machine is wrong usage. A GPU that node.gpus names in vain is a finding.
    if (!invocation_.machine.empty()) {
      TRY(discover_machine(invocation_.machine, settings.node.driver_timeout));
    }
    show_findings({{"drivers", doctor::Finding::Level::problem, machine.error().message}});
    return {};
  }

  void show_unreachable(const Machine& machine) {
    const fs::path& state_folder = invocation_.state_folder;
    const auto states = find_gpu_states(machine, GpuLocks(machine, state_folder), state_folder,
                                        invocation_.settings.node.driver_timeout);
    std::set<std::string> shown;
    for (std::size_t gpu = 0; gpu < states.size(); ++gpu) {
      const std::string& pci = machine.gpus[gpu].pci;
      if (states[gpu].name != "unreachable" || !shown.insert(pci).second) continue;
      show_findings({{"health", doctor::Finding::Level::problem,
                      fmt::format("{} is unreachable: {}", pci, states[gpu].detail)}});
    }
  }

  void show_findings(const doctor::Findings& findings) {
    constexpr std::pair<std::string_view, Style> levels[] = {
        {"ok", Style::green}, {"warning", Style::yellow}, {"problem", Style::red}};
    for (const auto& finding : findings) {
      const auto& [word, style] = levels[static_cast<std::size_t>(finding.level)];
      healthy_ = healthy_ && finding.level != doctor::Finding::Level::problem;
      terminal_.print_result(word, style, finding.topic + ": " + finding.detail);
      findings_.emplace_back(
          Object{{"topic", finding.topic}, {"result", word}, {"detail", finding.detail}});
    }
  }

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
    const auto& [word, style] = verdicts[static_cast<std::size_t>(check.kind)];
    healthy_ = healthy_ && check.kind != CallCheck::Kind::differs;
    terminal_.print_result(word, style,
                           check.call + (check.detail.empty() ? "" : ": " + check.detail));
    checks_.emplace_back(Object{{"url", registration.url},
                                {"name", registration.name},
                                {"call", check.call},
                                {"result", word},
                                {"detail", check.detail}});
  }

  const Invocation& invocation_;
  const DoctorOptions& options_;
  Terminal terminal_;
  Array findings_;
  Array checks_;
  bool healthy_ = true;
};

}  // namespace

Result<int> doctor_command(const Invocation& invocation, const DoctorOptions& options) {
  return Doctor(invocation, options).run();
}

}  // namespace gpu_runner
