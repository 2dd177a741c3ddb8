// Rewrites a Dockerfile so that it names no image but those that the gate has chosen.
#pragma once

#include <functional>

#include "agent/container/gate/engine.hpp"
#include "support/process.hpp"

namespace gpu_runner::gate {

struct BuildTerms {
  Environment arguments;
  // Put before the names of stages, so that none can be taken for an image's.
  std::string stage_prefix;
  // NAME=VALUE for the start of each stage. It keeps jobs out of each other's build cache.
  std::string label;
  // Gives what to write in the place of an image's name.
  std::function<Answer<std::string>(const std::string& name)> image;
  // Whether each RUN must be kept from the GPUs that the image's variables name.
  bool hides_gpus = false;
};

// What comes out has one instruction on each line, so the engine reads it as the gate did.
[[nodiscard]] Answer<std::string> rewrite_dockerfile(std::string_view text,
                                                     const BuildTerms& terms);

}  // namespace gpu_runner::gate
