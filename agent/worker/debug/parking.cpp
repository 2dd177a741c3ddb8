#include "agent/worker/debug/parking.hpp"

#include <fcntl.h>

#include "agent/worker/debug/session/session.hpp"
#include "agent/worker/job/watch.hpp"
#include "protocol/value/json.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

constexpr const char* scene_name = ".gpu-runner-scene.json";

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
Object lasting_variables(const Scene& scene, const JobLog& log) {
  Object variables(KeyCase::exact);
  const Environment& base = scene.place->environment();
  for (const auto& [name, value] : scene.environment) {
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

Result<> park(const Keepsake& keepsake, const JobFacts& facts, const JobLog& log,
              const Fd& doorman) {
  const Situation& situation = keepsake.situation;
  const Object scene{{"home", facts.paths().home().string()},
                     {"folder", keepsake.scene.folder.string()},
                     {"variables", lasting_variables(keepsake.scene, log)},
                     {"step", situation.failed_step},
                     {"status", situation.exit_status ? Value(*situation.exit_status) : Value()},
                     {"verdict", situation.verdict}};
  TRY(write_file(kept_folder(facts) / scene_name, to_json(scene)));
  TRY_ASSIGN(const Fd socket,
             ask_doorman(doorman, {{"wants", "parking"},
                                   {"container", lasting_container(keepsake.container, log)}}));
  TRY_ASSIGN(Message pipe, next_answer(socket));
  Result<> packed = run_script(packing, facts, -1, pipe.attached.get());
  pipe.attached.reset();
  TRY(send_message(socket, {{"whole", packed.has_value()}}));
  // A refusal comes first, because it makes tar fail too.
  TRY(next_answer(socket));
  return packed;
}

Result<Keepsake> unpark(const Fd& files, const JobFacts& facts, Place& place) {
  TRY(run_script(unpacking, facts, files.get(), -1));
  TRY_ASSIGN(const std::string text, read_regular_file(kept_folder(facts) / scene_name, 16 * mib));
  TRY_ASSIGN(const Value kept, parse_json(text, KeyCase::exact));
  // Without a sandbox, each job has paths of its own.
  const auto moved = [&](const Value& value) {
    return replace_all(value.string(), kept["home"].string(), facts.paths().home().string());
  };
  Keepsake keepsake{{&place, place.environment(), moved(kept["folder"])},
                    {.failed_step = kept["step"].string(), .verdict = kept["verdict"].string()}};
  for (const auto& [name, value] : kept["variables"].object()) {
    keepsake.scene.environment[name] = moved(value);
  }
  if (kept["status"].is_number()) {
    keepsake.situation.exit_status = static_cast<int>(kept["status"].integer());
  }
  return keepsake;
}

}  // namespace gpu_runner::debug
