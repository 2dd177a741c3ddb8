#include "agent/worker/container/places/programs.hpp"

#include <algorithm>
#include <cctype>
#include <future>

#include "agent/worker/container/api/exec.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using namespace std::chrono_literals;

// Tells its process id, joins the two streams before the engine can put them out of order, and
// starts a session where the runtime has not, as with crun.
constexpr const char* launcher = R"sh(
echo "$GPU_RUNNER_STEP$$"
exec 2>&1
leads_group() { [ "$5" = $$ ]; }
read -r gpu_runner_status </proc/$$/stat
if ! leads_group $gpu_runner_status && command -v setsid >/dev/null; then exec setsid "$@"; fi
exec "$@"
)sh";

// dash drops any other, such as INPUT_FETCH-DEPTH.
bool survives_a_shell(const Environment::value_type& variable) {
  const auto fits = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return std::isdigit(static_cast<unsigned char>(variable.first[0])) == 0 &&
         std::ranges::all_of(variable.first, fits);
}

// Its last words still reach the log.
void stop(const Engine& engine, const StepProcesses& step, Exec& exec) {
  auto stopped =
      std::async(std::launch::async, stop_processes, engine.socket, step, engine.stop_grace);
  while (stopped.wait_for(0s) != std::future_status::ready) {
    exec.pass_output();
  }
  if (!stopped.get()) {
    std::ignore =
        Client::brief(engine.socket).post(fmt::format("/containers/{}/kill", step.container));
  }
  for (const auto end = Clock::now() + 3s; Clock::now() < end && exec.pass_output();) {
  }
}

}  // namespace

Result<int> exec_step(const Engine& engine, StepProcesses step, Command command,
                      const LineSink& output, const StopCheck& should_stop) {
  step.mark = random_hex(12);
  command.environment["GPU_RUNNER_STEP"] = step.mark;
  if (std::ranges::all_of(command.environment, survives_a_shell)) {
    command.arguments.insert(command.arguments.begin(), {"sh", "-c", launcher, "sh"});
  }
  bool is_first = true;
  const auto take = [&](std::string_view lines) {
    if (std::exchange(is_first, false) && lines.starts_with(step.mark)) {
      const std::string_view line = lines.substr(0, lines.find('\n') + 1);
      step.leader = trim(line.substr(std::min(step.mark.size(), line.size())));
      lines.remove_prefix(line.size());
    }
    output(lines);
  };
  // A start that was given up halfway would leave a program that nobody stops.
  TRY_ASSIGN(Exec exec, Exec::start(Client::brief(engine.socket), step.container, command, take));
  auto status = exec.finish(Client(engine.socket, should_stop));
  if (!status && should_stop()) stop(engine, step, exec);
  return status;
}

}  // namespace gpu_runner::container
