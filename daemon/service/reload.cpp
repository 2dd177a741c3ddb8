#include "daemon/service/reload.hpp"

#include <cstdlib>
#include <tuple>
#include <utility>

#include "daemon/cli/report_error.hpp"
#include "daemon/control/socket.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/sources/registration.hpp"

namespace gpu_runner::service {

Result<SettingsText> read_next_settings(const Handover& present, const Settings& settings) {
  TRY(load_registrations(present.state_folder));
  const bool came_from_pipe = !present.settings.file.empty() && settings.file.empty();
  if (came_from_pipe) return present.settings;
  TRY_ASSIGN(SettingsText next, read_settings(present.settings.file));
  TRY(interpret_settings(next));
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

void give_up(Handover& handover, const Error& cause) {
  if (handover.fallback) {
    handover.settings = *std::exchange(handover.fallback, std::nullopt);
    handover.refusal = cause.message;
    log_error("{}", execute_successor(handover).value().message);
  }
  if (handover.client) {
    const std::string message = "the daemon has ended, and its jobs go on: " + cause.message;
    std::ignore = send_message(handover.client, Object{{"error", message}});
  }
  std::_Exit(report_error(cause));
}

}  // namespace gpu_runner::service
