// The input is a job message from GitHub, or the envelope of a message for the runner.
#include <algorithm>
#include <tuple>

#include "protocol/github/job/message.hpp"
#include "protocol/github/listener/message.hpp"
#include "protocol/value/json.hpp"
#include "tests/fuzz/harness/jobs.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

void check_secrets(const Value& message, const Job& job) {
  std::vector<std::string> hidden = job.masks;
  for (const auto& [name, value] : job.contexts["secrets"].object()) {
    hidden.push_back(value.string());
  }
  for (const auto& [name, variable] : message["variables"].object()) {
    if (!variable["isSecret"].boolean()) continue;
    require(std::ranges::count(hidden, variable["value"].string()) > 0, "a secret will be masked");
  }
  const std::string& token = job.action_variables["ACTIONS_RUNTIME_TOKEN"].string();
  require(token.empty() || std::ranges::count(hidden, token) > 0, "the token will be masked");
}

void run(std::string_view input) {
  std::ignore = read_message_id(input);
  const auto message = parse_json(input);
  if (!message) return;
  const RunnerMessage opened = read_message(*message, "0123456789abcdef");
  if (opened.body) std::ignore = parse_time_span((*opened.body)["timeout"].string());
  std::ignore = read_job_address(*message, opened.type);
  const auto read = read_job_message(*message);
  if (!read) return;
  for (const Step& step : read->job.steps) {
    require(read->traits.contains(step.key), "each step can be reported");
  }
  check_secrets(*message, read->job);
  check_job(read->job);
}

const Target target("github_message", run);

}  // namespace
}  // namespace gpu_runner::fuzz
