// An action's action.yml, read and checked.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/job/job.hpp"

namespace gpu_runner {

struct ActionInput {
  std::string name;
  // For evaluate_text(), with github, strategy, matrix, job, runner and hashFiles().
  Template default_value;
  std::optional<std::string> deprecation_message;
};

struct ActionManifest {
  enum class Kind { node, composite, docker };

  Kind kind = Kind::node;
  std::string name;
  std::vector<ActionInput> inputs;

  // Kind::node: the number in `using`, which is 12, 16, 20 or 24.
  int node_version = 0;
  // Kind::node: scripts, from the action's folder. Kind::docker: entry points. Empty if not given.
  std::string pre;
  std::string main;
  std::string post;
  // Whole expressions, as written: no success() is implied.
  std::string pre_condition = "always()";
  std::string post_condition = "always()";

  // Kind::composite. `outputs` maps each name to its `value`, for evaluate_text_map().
  std::vector<Step> steps;
  Template outputs;

  // Kind::docker. `image` is "docker://NAME" or a Dockerfile; the templates may use `inputs`.
  std::string image;
  Template args;
  Template env;
};

// `file` is only the name in the error, which lists every mistake with its line.
[[nodiscard]] Result<ActionManifest> read_action_manifest(std::string_view file,
                                                          std::string_view text);

}  // namespace gpu_runner
