// The parts are what a step prints, and the JSON of its problem matchers.
#include "agent/worker/steps/step_output.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/step_log.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

const JobFacts& facts() {
  static const WorkerSpec spec{
      .job = {.flags = {{"ACTIONS_STEP_DEBUG", true},
                        {"GITHUB_ACTIONS_RUNNER_ISSUE_MATCHER_TIMEOUT", "00:00:00.01"}}},
      .environment = {{"ACTIONS_ALLOW_UNSECURE_COMMANDS", "true"}}};
  static const HostSpec host{.identity = identity_of(spec.job)};
  static const JobPaths paths(host);
  static const JobFacts facts(host, spec, paths, {});
  return facts;
}

// All that comes of the output, as text.
std::string outcome_of(const std::vector<std::string_view>& chunks, std::string_view matcher_json) {
  LoggedStep step;
  MatcherSet matchers;
  if (!matchers.add_json(matcher_json)) require(matchers.all().empty(), "a bad file adds nothing");
  StepEffects effects;
  StepOutput output(facts(), matchers, {}, step.paths(), step.log(), effects);
  for (const std::string_view chunk : chunks) {
    output.feed(chunk);
  }
  output.finish();
  return step.checked_journal() +
         to_json(Array{effects.outputs, effects.state, effects.exports.path, output.has_failed()});
}

std::string escaped(std::string_view text, std::string_view specials) {
  std::string result;
  for (const char letter : text) {
    const bool is_special = specials.find(letter) != std::string_view::npos;
    result += is_special ? fmt::format("%{:02X}", static_cast<unsigned char>(letter))
                         : std::string(1, letter);
  }
  return result;
}

// As @actions/core writes a command.
void check_round_trip(std::string_view text) {
  const std::string name = fmt::format("<{}>", text);
  const auto command = parse_workflow_command(
      fmt::format("::set-output name={}::{}", escaped(name, "%\r\n:,"), escaped(text, "%\r\n")));
  require(command && command->kind == WorkflowCommand::Kind::set_output, "it is that command");
  require_equal(command->properties["name"].string(), name, "a property arrives unchanged");
  require_equal(command->data, text, "the data arrives unchanged");
}

void run(std::string_view input) {
  // A command may name a file, which must not be one of this machine's.
  if (contains(input, "..")) return;
  const auto parts = parts_of(input, 2);
  const std::string whole = outcome_of({parts[0]}, parts[1]);
  // Whether a matcher runs out of time differs from run to run.
  if (!parts[1].empty()) return;
  require_equal(outcome_of(chunks_of(parts[0]), ""), whole, "chunking does not matter");
  check_round_trip(parts[0].substr(0, 64));
}

const Target target("commands", run);

}  // namespace
}  // namespace gpu_runner::fuzz
