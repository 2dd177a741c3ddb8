// The commands `register` and `unregister`.
#include "daemon/app/register/register.hpp"

#include <algorithm>

#include "daemon/app/terminal.hpp"
#include "daemon/forge/gitea/source.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/http/tls.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::string runner_name(const Invocation& invocation, const RegisterOptions& options) {
  if (!options.name.empty()) return options.name;
  return invocation.settings.node.name.empty() ? host_name() : invocation.settings.node.name;
}

std::vector<std::string> split_labels(const std::vector<std::string>& options) {
  std::vector<std::string> labels;
  for (const std::string& label : split(join(options, ","), ',')) {
    if (!trim(label).empty()) labels.emplace_back(trim(label));
  }
  return labels;
}

bool names_app(const RegisterOptions& options) {
  return !options.app_id.empty() || !options.app_installation.empty() ||
         !options.app_key_file.empty();
}

Result<> check_options(const RegisterOptions& options) {
  if (!names_app(options)) {
    if (!trim(options.token).empty()) return {};
    return bad_input(
        "--token is missing or empty; copy one from the forge, under Actions > Runners");
  }
  if (!options.token.empty()) return bad_input("give --token or a GitHub App, not both");
  if (options.app_id.empty() || options.app_installation.empty() || options.app_key_file.empty()) {
    return bad_input("a GitHub App takes all of --app-id, --app-installation and --app-key");
  }
  return {};
}

Result<> check_is_new(const fs::path& state_folder, const Registration& wanted) {
  TRY_ASSIGN(const auto known, find_registration(state_folder, wanted));
  if (!known) return {};
  return fail(
      "this node is already registered with {} as '{}'; run `gpu-runner unregister` first, or "
      "choose another --name{}",
      wanted.url, wanted.name, wanted.forge == "github" ? ", or give --replace" : "");
}

// Completes `registration` with what the forge says. Gives what there is to add for the operator.
Task<Result<std::string>> enrol(const Invocation& invocation, const RegisterOptions& options,
                                Url url, Registration& registration) {
  const fs::path& state_folder = invocation.state_folder;
  CO_TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  CO_TRY_ASSIGN(const DetectedForge found, co_await detect_forge(http, url, options.forge));
  registration.forge = found.forge;
  registration.url = found.url;
  if (found.forge != "github" &&
      (names_app(options) || options.replace || !options.group.empty())) {
    co_return bad_input("--group, --replace and an App are for GitHub, which {} is not", found.url);
  }
  const bool needs_queue_token = found.forge != "github" && invocation.settings.slurm.enabled;
  if (needs_queue_token == options.queue_token.empty()) {
    co_return bad_input("{}", needs_queue_token
                                  ? needs_to_see_queue
                                  : "--queue-token is for Gitea or Forgejo with slurm.enabled");
  }
  // A folder that cannot be written must show before the forge has made a runner.
  CO_TRY(open_state_folder(state_folder));
  CO_TRY_ASSIGN(const Fd lock, lock_registrations(state_folder));
  if (!options.replace) CO_TRY(check_is_new(state_folder, registration));
  if (found.forge == "github") {
    co_return co_await register_with_github(invocation, options, http, registration);
  }
  const GiteaEnrolment enrolment{.token = std::string(trim(options.token)),
                                 .queue_token = options.queue_token,
                                 .page = forge_url_text(url).substr(found.url.size())};
  CO_TRY_ASSIGN(registration.credentials,
                co_await register_with_gitea(http, registration, enrolment));
  CO_TRY(save_registration(state_folder, registration));
  co_return "";
}

Result<std::string> leave(const Invocation& invocation, const UnregisterOptions& options,
                          const Registration& registration) {
  if (registration.forge == "github") {
    return run_to_result(leave_github(invocation, options, registration));
  }
  TRY(forget_gitea_tasks(invocation.state_folder, registration));
  return fmt::format(
      "A runner cannot delete itself there: delete '{}' under Settings > Actions > Runners\n"
      "where its token came from, such as {}/-/admin/actions/runners.",
      registration.name, registration.url);
}

void print_outcome(const Invocation& invocation, const Registration& registration,
                   std::string_view text) {
  const Terminal terminal(invocation.json ? stderr : stdout);
  terminal.print_line(terminal.sanitized(text));
  if (!invocation.json) return;
  print_json(Object{{"forge", registration.forge},
                    {"url", registration.url},
                    {"name", registration.name},
                    {"labels", registration.labels}});
}

std::string describe(const std::vector<Registration>& registrations) {
  std::string text;
  for (const Registration& each : registrations) {
    text += fmt::format("\n  --url {} --name {}", each.url, each.name);
  }
  return text;
}

Result<Registration> choose(const std::vector<Registration>& known,
                            const UnregisterOptions& options) {
  std::vector<Registration> chosen = known;
  if (!options.url.empty()) {
    TRY_ASSIGN(const Url url, parse_forge_url(options.url));
    const std::string given = forge_url_text(url);
    const bool exact = std::ranges::count(known, given, &Registration::url) > 0;
    // `register` also takes the URL of a page below the forge's root.
    std::erase_if(chosen, [&](const Registration& each) {
      return exact ? each.url != given : !given.starts_with(each.url + "/");
    });
  }
  if (!options.name.empty()) {
    std::erase_if(chosen, [&](const Registration& each) { return each.name != options.name; });
  }
  if (chosen.empty()) return bad_input("no registration matches; there are:{}", describe(known));
  if (chosen.size() > 1) return bad_input("say which registration:{}", describe(chosen));
  return chosen.front();
}

}  // namespace

Result<std::optional<Registration>> find_registration(const fs::path& state_folder,
                                                      const Registration& wanted) {
  TRY_ASSIGN(const auto known, load_registrations(state_folder));
  for (const Registration& each : known) {
    if (each.url == wanted.url && each.name == wanted.name) return each;
  }
  return std::nullopt;
}

Result<int> register_command(const Invocation& invocation, const RegisterOptions& options) {
  TRY(check_options(options));
  TRY_ASSIGN(const Url url, parse_forge_url(options.url));
  Registration registration{.name = runner_name(invocation, options),
                            .labels = split_labels(options.labels)};
  TRY_ASSIGN(registration.ca_pem, read_ca_file(options.ca_file));
  TRY_ASSIGN(const std::string remarks,
             run_to_result(enrol(invocation, options, url, registration)));
  if (!url.secure())
    print_warning("over http, tokens and secrets travel unencrypted; prefer https");
  print_outcome(
      invocation, registration,
      fmt::format("Registered with {} as '{}'.\n{}"
                  "To take jobs from there, run `gpu-runner reload`, or start `gpu-runner serve`.",
                  registration.url, registration.name, remarks));
  return 0;
}

Result<int> unregister_command(const Invocation& invocation, const UnregisterOptions& options) {
  const fs::path& state_folder = invocation.state_folder;
  TRY_ASSIGN(const auto known, load_registrations(state_folder));
  if (known.empty()) return fail("{} holds no registration", state_folder.string());
  TRY_ASSIGN(const Registration chosen, choose(known, options));
  TRY(open_state_folder(state_folder));
  TRY_ASSIGN(const Fd lock, lock_registrations(state_folder));
  TRY_ASSIGN(const std::string remarks, leave(invocation, options, chosen));
  TRY(remove_registration(state_folder, chosen));
  print_outcome(
      invocation, chosen,
      fmt::format("Removed the registration with {} as '{}'. Restart a running daemon.\n{}",
                  chosen.url, chosen.name, remarks));
  return 0;
}

}  // namespace gpu_runner
