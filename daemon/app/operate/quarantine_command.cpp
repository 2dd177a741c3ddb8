// `gpus quarantine`, `release` and `reset`: through the daemon if one runs, and else on its
// records.
#include "daemon/app/commands.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/gpu/discovery/owned.hpp"
#include "daemon/gpu/health/orders.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/state_folder.hpp"

namespace gpu_runner {
namespace {

Task<> act_alone(Executor executor, const Invocation& invocation, const Machine& machine,
                 const Value& order, Result<Value>& reply) {
  health::HealthPoller watch(executor, machine, invocation.settings, invocation.state_folder,
                             [] {});
  reply = co_await health::carry_out(watch, order);
  co_await watch.finish();
}

Result<Value> give_order(const Invocation& invocation, const Value& order) {
  if (is_daemon_running(invocation.state_folder)) {
    // The daemon limits each step of a reset to minutes.
    const std::chrono::seconds limit(order["command"].string() == "reset" ? 3600 : 30);
    return ask_daemon(invocation.state_folder, order, limit);
  }
  TRY(open_state_folder(invocation.state_folder));
  TRY_ASSIGN(const Machine machine,
             discover_owned_machine(invocation.machine, invocation.settings.node,
                                    invocation.state_folder));
  for (const auto& warning : machine.warnings) {
    print_warning(warning);
  }
  Result<Value> reply;
  run_loop([&](const Executor& executor) {
    return act_alone(executor, invocation, machine, order, reply);
  });
  return reply;
}

std::string describe_outcome(const std::string& order, const Value& card) {
  const std::string& state = card["state"].string();
  if (state == "quarantined") return "is quarantined; a job that has it runs on";
  std::string outcome = order == "reset" ? "was reset" : "is not in quarantine";
  if (state != "held" && state != "unreachable") return outcome;
  return fmt::format("{}, but is {}: {}", outcome, state, card["detail"].string());
}

}  // namespace

Result<int> quarantine_command(const Invocation& invocation, const QuarantineOptions& options) {
  const Object order{{"command", options.order}, {"gpu", options.gpu}, {"reason", options.reason}};
  TRY_ASSIGN(const Value card, give_order(invocation, order));
  if (invocation.json) {
    print_json(card);
    return EXIT_SUCCESS;
  }
  const std::size_t parts = card["gpus"].array().size();
  const Terminal terminal(stdout);
  terminal.print_line(terminal.sanitized(
      fmt::format("GPU {}{} {}", parts > 0 ? card["pci"].string() : options.gpu,
                  parts > 1 ? fmt::format(", with its {} partitions,", parts) : "",
                  describe_outcome(options.order, card))));
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
