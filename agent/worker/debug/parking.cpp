#include "agent/worker/debug/parking.hpp"

#include <fcntl.h>

#include "agent/worker/debug/session/session.hpp"
#include "agent/worker/job/watch.hpp"
#include "protocol/value/json.hpp"
#include "protocol/value/messages.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

constexpr const char* context_name = ".gpu-runner-scene.json";

// tar's status 1 is for a file that changed meanwhile.
constexpr const char* packing =
    "tar --create --sparse --ignore-failed-read --warning=none --file - . || [ $? = 1 ]";
constexpr const char* unpacking = "exec tar --extract --no-same-owner -p --file -";

fs::path kept_folder(const JobFacts& facts) {
  return facts.paths().workspace().parent_path();
}

Result<> run_script(const char* script, const JobFacts& facts, int input, int output) {
  const fs::path errors = facts.paths().temp() / "_parking-errors";
  TRY(make_folders(errors.parent_path()));
  TRY_ASSIGN(const Fd complaints, open_file(errors, O_WRONLY | O_CREAT | O_TRUNC));
  const Command command{
      {"/bin/sh", "-c", script}, {{"PATH", facts.host_variable("PATH")}}, kept_folder(facts)};
  TRY_ASSIGN(Process process, Process::start(command, {input, output, complaints.get()}));
  while (!is_readable(process.exit_fd(), 100)) {
    if (job_interruption() != StopOrder::none) return fail("the job was stopped");
  }
  if (process.wait() == 0) return {};
  return fail("tar failed: {}", trim(read_regular_file(errors, 4 * kib).value_or("")));
}

// What the place itself sets, such as the variables of the lease, is the next job's own.
Object lasting_variables(const ShellContext& context, const JobLog& log) {
  Object variables(KeyCase::exact);
  const Environment& base = context.place->environment();
  for (const auto& [name, value] : context.environment) {
    const auto given = base.find(name);
    if (given != base.end() && given->second == value) continue;
    if (name.starts_with("ACTIONS_") || name.starts_with("STATE_")) continue;
    if (!log.finds_secret(value)) variables.set(name, value);
  }
  return variables;
}

Value lasting_container(const Value& container, const JobLog& log) {
  if (!container.is_object()) return log.finds_secret(to_text(container)) ? Value() : container;
  Object kept;
  for (const char* name : {"image", "options", "volumes"}) {
    const Value& value = container[name];
    if (!value.is_null() && !log.finds_secret(to_json(value))) kept.set(name, value);
  }
  return kept;
}

}  // namespace

Result<> park(const ParkedFailure& failure, const JobFacts& facts, const JobLog& log,
              const Fd& broker) {
  const Situation& situation = failure.situation;
  const Object context{{"home", facts.paths().home().string()},
                       {"folder", failure.context.folder.string()},
                       {"variables", lasting_variables(failure.context, log)},
                       {"step", situation.failed_step},
                       {"status", situation.exit_status ? Value(*situation.exit_status) : Value()},
                       {"verdict", situation.verdict}};
  TRY(write_file(kept_folder(facts) / context_name, to_json(context)));
  TRY_ASSIGN(const Fd socket,
             ask_broker(broker, {{"wants", "parking"},
                                 {"container", lasting_container(failure.container, log)}}));
  TRY_ASSIGN(Message pipe, next_answer(socket));
  Result<> packed = run_script(packing, facts, -1, pipe.attached.get());
  pipe.attached.reset();
  TRY(send_message(socket, "the debug broker", Object{{"whole", packed.has_value()}}));
  // A refusal comes first, because it makes tar fail too.
  TRY(next_answer(socket));
  return packed;
}

Result<ParkedFailure> unpark(const Fd& files, const JobFacts& facts, Place& place) {
  TRY(run_script(unpacking, facts, files.get(), -1));
  TRY_ASSIGN(const std::string text,
             read_regular_file(kept_folder(facts) / context_name, 16 * mib));
  TRY_ASSIGN(const Value kept, parse_json(text, KeyCase::exact));
  // Without a sandbox, each job has paths of its own.
  const auto moved = [&](const Value& value) {
    return replace_all(value.string(), kept["home"].string(), facts.paths().home().string());
  };
  ParkedFailure failure{
      {&place, place.environment(), moved(kept["folder"])},
      {.failed_step = kept["step"].string(), .verdict = kept["verdict"].string()}};
  for (const auto& [name, value] : kept["variables"].object()) {
    failure.context.environment[name] = moved(value);
  }
  if (kept["status"].is_number()) {
    failure.situation.exit_status = static_cast<int>(kept["status"].integer());
  }
  return failure;
}

}  // namespace gpu_runner::debug
