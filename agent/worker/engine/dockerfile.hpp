// The images that a build will start from or copy from, by its Dockerfile.
#pragma once

#include <set>

#include "support/process.hpp"

namespace gpu_runner::engine {

struct Recipe {
  enum class Stages { needed, all_up_to_target };

  std::string dockerfile;
  Environment arguments;
  std::string target;
  std::string platform;
  // The names of further contexts, which stand in for images.
  std::set<std::string> contexts;
  Stages stages = Stages::needed;
};

struct BaseImage {
  std::string name;
  // Empty for the node's.
  std::string platform;

  auto operator<=>(const BaseImage&) const = default;
};

// Leaves out what it does not understand.
[[nodiscard]] std::set<BaseImage> base_images(const Recipe& recipe);

// Replaces $NAME, ${NAME}, ${NAME:-default} and ${NAME:+other}, and drops quotes. Other forms leave
// a `$` behind.
[[nodiscard]] std::string expand(std::string_view text, const Environment& variables);

// Of NAME=VALUE. Without `=`, all is the name.
[[nodiscard]] std::pair<std::string, std::string> name_and_value(std::string_view text);

}  // namespace gpu_runner::engine
