// The parts of `register` and `unregister` for GitHub.
#include <algorithm>

#include "config/credentials.hpp"
#include "daemon/app/register/register.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/forge/github/job/assignment.hpp"
#include "daemon/forge/github/official/official_run.hpp"
#include "daemon/forge/github/setup/checkup.hpp"
#include "daemon/forge/github/setup/enrol.hpp"
#include "daemon/forge/lost_jobs.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/node/scheduler/split.hpp"
#include "daemon/state/state_folder.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

Result<OwnerCredential> read_credential(const RegisterOptions& options) {
  OwnerCredential credential{std::string(trim(options.token)), options.app_id,
                             options.app_installation};
  if (options.app_key_file.empty()) return credential;
  const std::string& file = options.app_key_file;
  const auto pem = names_credential(file) ? resolve_credential(file) : read_typed_file(file, mib);
  if (!pem) return bad_input("--app-key: {}", pem.error().message);
  if (const auto key = RsaKey::from_pem(*pem); !key) {
    return bad_input("--app-key: {}; use the file from the App's settings", key.error().message);
  }
  credential.app_key_pem = *pem;
  return credential;
}

// What came from one of systemd's credentials is stored as its name, and read at each start.
Account as_stored(Account account, const RegisterOptions& options) {
  if (!account.owner) return account;
  if (!options.token_credential.empty()) account.owner->token = options.token_credential;
  if (names_credential(options.app_key_file)) account.owner->app_key_pem = options.app_key_file;
  return account;
}

Result<Enrolment> plan_enrolment(const Invocation& invocation, const RegisterOptions& options,
                                 HttpClient http, const Registration& registration) {
  const Settings& settings = invocation.settings;
  Enrolment enrolment{.caller = GitHubCaller(std::move(http), settings.github.protocol_version),
                      .protocol_version = settings.github.protocol_version,
                      .registration = registration,
                      .group = options.group,
                      .replace = options.replace,
                      .plain_set_names = settings.github.plain_set_names};
  TRY_ASSIGN(enrolment.site, parse_site(registration.url));
  TRY_ASSIGN(enrolment.credential, read_credential(options));
  if (settings.slurm.enabled && !enrolment.credential.lasts()) {
    return bad_input("{}", needs_to_see_queue);
  }
  TRY_ASSIGN(const Machine machine,
             discover_owned_machine(invocation.machine, settings.node, invocation.state_folder));
  for (const std::string& warning : machine.warnings) {
    print_warning(warning);
  }
  TRY_ASSIGN(enrolment.pools, make_pools(settings, machine));
  enrolment.runners = split_gpus(enrolment.pools, machine, settings);
  return enrolment;
}

std::string describe_scale_sets(const Enrolment& enrolment) {
  const auto names = texts_of(enrolment.pools, &Pool::name);
  return fmt::format("The daemon keeps a scale set for each pool: {}.\n", join(names, ", "));
}

std::string describe_split(const Enrolment& enrolment) {
  std::string text = "The node is split among lasting runners:\n";
  for (std::size_t i = 0; i < enrolment.pools.size(); ++i) {
    const std::string& pool = enrolment.pools[i].name;
    text += enrolment.runners[i] == 0
                ? fmt::format("  no runner for {}, so its jobs are not taken\n", pool)
                : fmt::format("  {} for {}\n", enrolment.runners[i], pool);
  }
  const auto& pools = enrolment.pools;
  if (pools.front().gpus == 0 && enrolment.runners.front() > 0 && pools.back().gpus > 0) {
    text += fmt::format(
        "GitHub may give a job that names no pool, such as one for self-hosted alone, a runner "
        "without\nGPUs. To rule that out, set runners = 0 in [pool_overrides.{}] and register "
        "again.\n",
        pools.front().name);
  }
  return text +
         "With a personal access token or a GitHub App there would be scale sets instead, and any\n"
         "free GPUs could take a job of any size.\n";
}

Result<> check_no_daemon(const fs::path& state_folder) {
  TRY_ASSIGN(const auto lock, try_lock_as_daemon(state_folder));
  if (lock) return {};
  return fail("the running daemon would make its scale sets again; stop it first");
}

// Removes what the registration that was replaced had on GitHub, and the new one has not.
Task<Result<>> retire(const Invocation& invocation, const Enrolment& enrolment, const Account& now,
                      const Registration& earlier) {
  CO_TRY_ASSIGN(Account before, read_account(earlier));
  if (before.owner && (!now.owner || now.group != before.group)) {
    const OwnerCredential credential = now.owner.value_or(*before.owner);
    co_return co_await remove_scale_sets(enrolment.caller, enrolment.site, credential,
                                         invocation.state_folder, earlier);
  }
  std::erase_if(before.runners, [&](const StoredRunner& old) {
    const auto is_old = [&](const StoredRunner& each) {
      return each.identity.id == old.identity.id;
    };
    return !old.imported_from.empty() || std::ranges::any_of(now.runners, is_old);
  });
  co_return co_await remove_runners(enrolment.caller, enrolment.site, enrolment.credential,
                                    before.runners, Purpose::registration);
}

std::string describe_remains(const Account& account) {
  if (account.owner) return "Its scale sets remain on GitHub, under Settings > Actions > Runners.";
  if (const std::string& folder = account.runners.front().imported_from; !folder.empty()) {
    return fmt::format("The official runner in {} can take over again.", folder);
  }
  std::string text = "Without --token, these runners remain under Settings > Actions > Runners:";
  for (const StoredRunner& runner : account.runners) {
    text += "\n  " + runner.identity.name;
  }
  return text;
}

Task<Result<>> remove_from_github(const Invocation& invocation, const Registration& registration,
                                  const Account& account, OwnerCredential credential) {
  CO_TRY_ASSIGN(const Site site, parse_site(registration.url));
  CO_TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  const GitHubCaller caller(http, invocation.settings.github.protocol_version);
  if (!account.owner) {
    co_return co_await remove_runners(caller, site, credential, account.runners, Purpose::removal);
  }
  CO_TRY(check_no_daemon(invocation.state_folder));
  co_return co_await remove_scale_sets(caller, site, credential, invocation.state_folder,
                                       registration);
}

}  // namespace

Task<Result<std::string>> register_with_github(const Invocation& invocation,
                                               const RegisterOptions& options, HttpClient http,
                                               Registration& registration) {
  CO_TRY_ASSIGN(Enrolment enrolment, plan_enrolment(invocation, options, http, registration));
  CO_TRY_ASSIGN(const auto earlier, find_registration(invocation.state_folder, registration));
  bool interrupted = false;
  const StopSignals signals(co_await boost::asio::this_coro::executor,
                            [&interrupted](int) { interrupted = true; });
  enrolment.interrupted = [&interrupted] { return interrupted; };
  enrolment.commit = [&](const Account& account) {
    registration.credentials = to_credentials(as_stored(account, options));
    return save_registration(invocation.state_folder, registration);
  };
  auto account = co_await enrol_with_github(enrolment);
  if (!account) {
    account.error().message.insert(0, fmt::format("cannot register with {}: ", registration.url));
    co_return Failure(account.error());
  }
  if (earlier) {
    const auto retired = co_await retire(invocation, enrolment, *account, *earlier);
    if (!retired) {
      print_warning("part of the earlier registration remains on GitHub: " +
                    retired.error().message);
    }
  }
  const std::string advice = co_await check_version(
      enrolment.caller, enrolment.site, invocation.settings.github, *account, enrolment.credential);
  if (!advice.empty()) print_warning(advice);
  co_return account->owner ? describe_scale_sets(enrolment) : describe_split(enrolment);
}

Task<Result<std::string>> leave_github(const Invocation& invocation,
                                       const UnregisterOptions& options,
                                       const Registration& registration) {
  const auto account = read_account(registration);
  if (!account && !options.local) co_return Failure(account.error());
  std::string outcome = account ? describe_remains(*account) : "";
  if (!options.local && (account->owner || !options.token.empty())) {
    const OwnerCredential given{std::string(trim(options.token))};
    const OwnerCredential& credential = given.token.empty() ? *account->owner : given;
    const auto removed =
        co_await remove_from_github(invocation, registration, *account, credential);
    if (!removed) {
      co_return fail("{}\nThe registration is kept. Try again, or forget it with --local",
                     removed.error().message);
    }
    outcome = account->owner ? "Its scale sets are deleted." : "Its runners are deleted.";
  }
  co_await forget_created_objects(invocation.state_folder, registration);
  const std::string owner = pending_job_owner(registration);
  CO_TRY(PendingJob::remove_all(invocation.state_folder, owner));
  CO_TRY(PendingJob::remove_all(invocation.state_folder, official_runs_owner(owner)));
  CO_TRY(LostJobs::remove_all(invocation.state_folder, owner));
  co_return outcome;
}

}  // namespace gpu_runner
