#include "agent/worker/steps/tmate.hpp"

#include <algorithm>

#include "agent/worker/steps/debugger.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

Milliseconds connect_timeout(const Object& inputs, const DebugSettings& spec) {
  const auto seconds = parse_integer(trim(inputs["connect-timeout-seconds"].string())).value_or(0);
  if (seconds <= 0) return spec.connect_timeout;
  const auto longest = std::chrono::ceil<std::chrono::seconds>(spec.time_limit);
  return std::chrono::seconds(std::min<std::int64_t>(seconds, longest.count()));
}

// Looking into a container is dear, so it is done seldom, and only once someone has come.
class ContinueFiles {
 public:
  explicit ContinueFiles(StepRun& run) : run_(run) {}

  bool exist(bool entered) {
    if (path_exists(run_.services.facts.paths().workspace() / "continue")) return true;
    if (&run_.place() == &run_.services.sandbox) return path_exists("/continue");
    if (!entered || Clock::now() < next_look_) return false;
    next_look_ = Clock::now() + 2s;
    const Command look{{"/bin/sh", "-c", "test -e /continue"}, {}, "/"};
    return run_.place().run(look, [](std::string_view) {}, run_.stop_check()) == 0;
  }

 private:
  StepRun& run_;
  Clock::time_point next_look_;
};

Outcome wait_for_people(StepRun& run, const Object& inputs) {
  Debugger& debugger = run.services.debugger;
  ContinueFiles files(run);
  WaitPlan plan{.situation = debugger.move_to(run),
                .connect_timeout = connect_timeout(inputs, run.services.facts.host().debug)};
  plan.may_park = !plan.situation.failed_step.empty();
  plan.reason_to_end = [&](bool entered) {
    if (run.watch.should_stop()) return "The step was stopped.";
    return files.exist(entered) ? "The file 'continue' is there." : "";
  };
  const Ending ending = debugger.wait(run, std::move(plan));
  return ending.kind == Ending::Kind::aborted ? Outcome::failure : Outcome::success;
}

Outcome start(StepRun& run, const Object& inputs) {
  Debugger& debugger = run.services.debugger;
  const std::string& limit = inputs["limit-access-to-actor"].string();
  if (limit != "true" && limit != "auto") {
    run.log.say(
        "On this runner a session always needs a key, whatever limit-access-to-actor says.");
  }
  if (!inputs["tmate-server-host"].string().empty()) {
    run.log.say("tmate-server-host is not used; the runner's operator chooses the relay.");
  }
  std::ignore = debugger.move_to(run);
  const Session* session =
      debugger.open(run, limit == "true" ? Admission::actor : Admission::usual);
  if (session == nullptr) return Outcome::success;
  const std::string& command = session->command();
  run.effects.outputs.merge({{"ssh-command", command},
                             {"ssh-address", command.substr(command.find(' ') + 1)},
                             {"web-url", ""}});
  if (inputs["detached"].string() != "true") return wait_for_people(run, inputs);
  debugger.state().expect_wait();
  const std::string notice = "Debug session: connect while the job runs with " + command;
  run.log.annotate({.level = Annotation::Level::notice, .message = notice}, notice);
  return Outcome::success;
}

}  // namespace

Result<Outcome> run_tmate(StepRun& run, const Object& inputs) {
  Debugger& debugger = run.services.debugger;
  const auto turn = debugger.take_turn();
  if (!turn) {
    run.log.warning("No debug session: another step of this job has one.");
    return Outcome::success;
  }
  if (run.stage == Stage::main) return start(run, inputs);
  const bool is_due = debugger.session() != nullptr && debugger.state().is_wait_expected();
  return is_due ? wait_for_people(run, inputs) : Outcome::success;
}

}  // namespace gpu_runner::debug
