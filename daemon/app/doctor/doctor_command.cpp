// `doctor`: checks the node, and its registrations against their servers.
#include <unistd.h>

#include <algorithm>
#include <set>

#include "config/settings.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/doctor/findings.hpp"
#include "daemon/app/operate/gpu_states.hpp"
#include "daemon/app/selftest/record.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/forge/gitea/source.hpp"
#include "daemon/forge/github/setup/checkup.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/gpu/health/records.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/node/pool_features.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/queue/pool.hpp"
#include "daemon/slurm/login_node.hpp"
#include "daemon/state/drain_records.hpp"
#include "protocol/github/call.hpp"
#include "protocol/http/client.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

using namespace doctor;
using enum Finding::Level;

void check_devices(const Machine& machine, Findings& findings) {
  std::vector<std::string> seen;
  for (const auto& gpu : machine.gpus) {
    for (const auto& device : gpu.devices) {
      if (std::ranges::count(seen, device) > 0) continue;
      seen.push_back(device);
      if (::access(device.c_str(), R_OK | W_OK) == 0) continue;
      const bool missing = errno == ENOENT;
      const auto* make = gpu.vendor == Vendor::nvidia ? "run nvidia-modprobe -u -c 0, or nvidia-smi"
                                                      : "load amdgpu, or pass it to this container";
      findings.push_back({"devices", problem,
                          missing ? fmt::format("{} is missing; {}", device, make)
                                  : fmt::format("{} cannot be opened; join its group", device)});
    }
  }
}

Finding check_selftest(const Machine& machine, const fs::path& state_folder) {
  const std::string drivers = selftest::describe_drivers(machine);
  const auto record = selftest::load_record(state_folder);
  if (!record || record->drivers != drivers) {
    return {"selftest", warning, "it has not run with " + drivers + "; run gpu-runner selftest"};
  }
  const std::string when = fmt::format("with {} at {}", drivers, record->time);
  if (record->passed) return {"selftest", ok, "it passed " + when};
  return {"selftest", warning, "it failed " + when + "; run gpu-runner selftest"};
}

void check_drains(const fs::path& state_folder, Findings& findings) {
  for (const auto& [subject, drain] : load_drains(state_folder)) {
    const bool whole = subject == whole_node;
    findings.push_back(
        {"drain", warning,
         fmt::format("{} is drained: {}. To take jobs again: gpu-runner resume{}",
                     whole ? "the node" : subject, drain.reason, whole ? "" : " " + subject)});
  }
}

Result<> check_pools(Settings settings, const Machine& machine, const fs::path& state_folder) {
  TRY(make_pools(settings, machine));
  if (settings.slurm.enabled) return slurm::check_settings(settings);
  TRY_ASSIGN(settings.pools, pools_in_force(settings, machine));
  TRY(check_pools_on_demand(settings, machine));
  return check_pools_on_host(settings, state_folder);
}

// Drivers, device nodes, quarantines, drains, and whether the pools fit.
Findings check_gpus(const Machine& machine, const Settings& settings,
                    const fs::path& state_folder) {
  Findings findings;
  for (const auto& text : machine.warnings) {
    findings.push_back({"drivers", problem, text});
  }
  if (settings.slurm.enabled) {
    findings.push_back({"drivers", ok, "the GPUs are Slurm's, and each allocation checks its own"});
  } else if (machine.gpus.empty()) {
    findings.push_back(
        {"drivers", warning,
         "no GPU was found; if the node has one, install NVIDIA's driver or amdgpu"});
  } else {
    findings.push_back(
        {"drivers", ok, counted(machine.gpus.size(), machine.simulated ? "simulated GPU" : "GPU")});
  }
  check_devices(machine, findings);
  if (!machine.simulated && !machine.gpus.empty()) {
    findings.push_back(check_selftest(machine, state_folder));
  }
  for (const auto& [card, quarantine] : health::Records(state_folder).quarantines()) {
    findings.push_back(
        {"health", warning,
         fmt::format("{0} is quarantined: {1}. When it is mended: gpu-runner gpus release {0}",
                     card, quarantine.reason)});
  }
  check_drains(state_folder, findings);
  if (const auto pools = check_pools(settings, machine, state_folder); !pools) {
    findings.push_back({"pools", problem, pools.error().message});
  }
  return findings;
}

constexpr std::chrono::seconds tolerated_skew{60};

Task<Result<HttpResponse>> ask_health(Registration registration) {
  CO_TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  const HttpRequest request{.url = registration.url + "/api/healthz"};
  const auto response = co_await http.send(request);
  if (!response) co_return fail("{}", response.error().message);
  co_return *response;
}

// Whether a Gitea or Forgejo answers, and agrees on the time. It is sent no credential.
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
  if (const auto skew = std::chrono::abs(clock_offset_of(*response)); skew > tolerated_skew) {
    findings.push_back({"clock", warning,
                        fmt::format("it differs by {} from that of {}; set both by NTP",
                                    describe_duration(skew), registration.url)});
  }
  return findings;
}

// Under Slurm. GitHub's credential has checks of its own.
Findings check_queue(const Registration& registration) {
  auto seen = check_sees_queue(registration);
  if (seen && registration.forge == "gitea") seen = run_to_result(check_gitea_queue(registration));
  if (seen) return {};
  return {{"forge", problem, fmt::format("{}: {}", registration.url, seen.error().message)}};
}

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
    show_findings(check_host(settings, invocation_.state_folder));
    show_findings(check_programs(settings));
    TRY(examine_gpus());
    if (!registrations) {
      show_findings({{"forge", problem, registrations.error().message}});
      return {};
    }
    if (registrations->empty()) {
      show_findings({{"forge", warning, "there is none; run gpu-runner register"}});
    }
    for (const Registration& registration : *registrations) {
      if (!is_github(registration)) show_findings(check_gitea(registration));
      if (settings.slurm.enabled) show_findings(check_queue(registration));
    }
    return {};
  }

  Result<> examine_gpus() {
    const Settings& settings = invocation_.settings;
    const fs::path& state_folder = invocation_.state_folder;
    const auto machine = discover_owned_machine(invocation_.machine, settings.node, state_folder);
    if (machine) {
      show_findings(check_gpus(*machine, settings, state_folder));
      show_unreachable(*machine);
      return {};
    }
    // A wrong --machine is wrong usage. A GPU that node.gpus names in vain is a finding.
    if (!invocation_.machine.empty()) {
      TRY(discover_machine(invocation_.machine, settings.node.driver_timeout));
    }
    show_findings({{"drivers", problem, machine.error().message}});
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
      show_findings(
          {{"health", problem, fmt::format("{} is unreachable: {}", pci, states[gpu].detail)}});
    }
  }

  void show_findings(const Findings& findings) {
    constexpr std::pair<std::string_view, Style> levels[] = {
        {"ok", Style::green}, {"warning", Style::yellow}, {"problem", Style::red}};
    for (const auto& finding : findings) {
      const auto& [word, style] = levels[static_cast<std::size_t>(finding.level)];
      healthy_ = healthy_ && finding.level != problem;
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
    const std::string advice =
        co_await check_version(checkup.caller, checkup.site, invocation_.settings.github,
                               checkup.account, checkup.credential);
    if (!advice.empty()) show_findings({{"runner version", warning, advice}});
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
