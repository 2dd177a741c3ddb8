#include "daemon/app/service/reload.hpp"

#include <cstdlib>
#include <tuple>
#include <utility>

#include "agent/cache/s3/signature.hpp"
#include "daemon/app/report_error.hpp"
#include "daemon/app/web/access.hpp"
#include "daemon/forge/github/account.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/gpu/health/programs.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/network.hpp"
#include "daemon/state/control_socket.hpp"
#include "protocol/http/tls.hpp"

namespace gpu_runner::service {
namespace {

Result<> check_forges(const ReloadState& present) {
  if (!present.ca_file.empty()) TRY(read_ca_file(present.ca_file));
  TRY_ASSIGN(const auto registrations, load_registrations(present.state_folder));
  for (const Registration& registration : registrations) {
    if (registration.forge == "github") TRY(read_account(registration));
  }
  return {};
}

// The old settings may name the same files, and going back to them would then not help.
Result<> check_named_files(const Settings& settings) {
  TRY(read_network(settings.network));
  TRY(health::check_programs(settings.health));
  if (settings.web.enabled) TRY(web::Access::from(settings.web));
  const CacheSettings& cache = settings.cache;
  if (cache.s3_url.empty() || cache.s3_credentials_file.empty()) return {};
  const auto keys = actions_cache::read_s3_credentials(cache.s3_credentials_file);
  return keys ? Result<>() : bad_input("cache.s3_credentials_file: {}", keys.error().message);
}

}  // namespace

Result<SettingsText> read_next_settings(const ReloadState& present, const Settings& settings) {
  TRY(check_forges(present));
  SettingsText next = present.settings;
  const bool came_from_pipe = !next.file.empty() && settings.file.empty();
  if (!came_from_pipe) {
    TRY_ASSIGN(next, read_settings(next.file));
  }
  TRY_ASSIGN(const Settings meant, interpret_settings(next));
  TRY(check_named_files(meant));
  return next;
}

void refuse_reload(const Fd& client, const Error& cause) {
  const std::string message = "not reloaded, and the old settings stay: " + cause.message;
  log_error("{}", message);
  if (!client) return;
  std::ignore = send_message(
      client, Object{{"error", message}, {"bad_input", cause.kind == ErrorKind::bad_input}});
}

void confirm_reload(const Fd& client) {
  log_info("reloaded the settings and the registrations");
  if (client) std::ignore = send_message(client, Object{{"reloaded", true}});
}

void give_up(ReloadState& carried, const Error& cause) {
  if (carried.fallback) {
    carried.settings = *std::exchange(carried.fallback, std::nullopt);
    carried.refusal = cause.message;
    log_error("{}", execute_successor(carried).value().message);
  }
  if (carried.client) {
    const std::string message = "the daemon has ended, and its jobs go on: " + cause.message;
    std::ignore = send_message(carried.client, Object{{"error", message}});
  }
  std::_Exit(report_error(cause));
}

}  // namespace gpu_runner::service
