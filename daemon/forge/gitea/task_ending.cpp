#include "daemon/forge/gitea/task_ending.hpp"

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Gitea drops other outputs without a word.
bool is_storable(const Object::Entry& output) {
  return output.first.size() <= 255 && output.second.string().size() <= mib;
}

}  // namespace

std::vector<std::string> closing_lines(const TaskEnding& ending) {
  std::vector<std::string> lines = split(ending.reason, '\n');
  if (!lines.empty() && ending.result == Outcome::failure) lines.front().insert(0, "##[error]");
  for (const auto& output : ending.outputs) {
    if (is_storable(output)) continue;
    lines.push_back(fmt::format("##[warning]the output '{}' is too large for the forge",
                                utf8_prefix(output.first, 255)));
  }
  lines.push_back(fmt::format("Result: {}", to_string(ending.result)));
  return lines;
}

Object outputs_to_send(const TaskEnding& ending) {
  Object outputs;
  for (const auto& output : ending.outputs) {
    // Outputs are write-once, and the legs of a matrix share them.
    if (is_storable(output) && !output.second.string().empty()) {
      outputs.set(output.first, output.second);
    }
  }
  return outputs;
}

}  // namespace gpu_runner
