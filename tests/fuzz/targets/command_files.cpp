// The input is what a step writes to each of GITHUB_ENV, GITHUB_OUTPUT and their like.
#include "agent/worker/steps/command_files.hpp"

#include "agent/log/pair_file.hpp"
#include "agent/worker/steps/artifacts_file.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/step_log.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

// As @actions/core writes a value.
void check_round_trip(std::string_view value) {
  if (contains(value, "ghadelimiter")) return;
  const PairFile file = parse_pair_file(fmt::format("a<<ghadelimiter\n{}\nghadelimiter\n", value));
  require(!file.error && file.pairs.size() == 1, "a value cannot set another name");
  require_equal(file.pairs.front().second, repair_utf8(value), "a value arrives unchanged");
}

void check_artifacts(const CommandFiles& files, const LoggedStep& step) {
  must(write_file(step.workspace() / "wheel", "content"));
  ArtifactSubjects subjects;
  const auto added = subjects.add_file(files.path("artifacts"), step.paths());
  if (!added) return;
  require(must(subjects.add_file(files.path("artifacts"), step.paths())) == 0, "each counts once");
  const Value list = must(parse_json(subjects.list_json()));
  require(list["subjects"].array().size() == *added, "the list has them all");
}

void run(std::string_view input) {
  check_round_trip(input);
  LoggedStep step;
  const CommandFiles files = must(CommandFiles::create(step.workspace()));
  for (const auto& [key, path] : files.context()) {
    must(write_file(path.string(), input));
  }
  StepEffects effects;
  const bool well_formed = files.read(effects, step.log());
  require(well_formed == !parse_pair_file(input).error, "a bad line fails the step");
  for (const auto& [name, value] : effects.exports.env) {
    require(!equals_ignoring_case(name, "NODE_OPTIONS"), "NODE_OPTIONS cannot be set");
    require(!contains(name, "="), "a name cannot end early");
  }
  const bool has_errors = contains(step.checked_journal(), "##[error]");
  require(well_formed || has_errors, "the log says why");
  // An artifact is a file, which must not be one of this machine's.
  if (!contains(input, "..")) check_artifacts(files, step);
}

const Target target("command_files", run);

}  // namespace
}  // namespace gpu_runner::fuzz
