// The parts are a Dockerfile, its target, and the value of its argument GIVEN.
#include "agent/worker/engine/dockerfile.hpp"

#include <algorithm>

#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

void run(std::string_view input) {
  const auto parts = parts_of(input, 3);
  engine::Recipe recipe{.dockerfile = std::string(parts[0]),
                        .arguments = {{"GIVEN", std::string(parts[2])}},
                        .target = std::string(parts[1])};
  const auto needed = engine::base_images(recipe);
  for (const auto& image : needed) {
    require(image.name.find_first_of("$ \n") == std::string::npos, "a name is one plain word");
  }
  recipe.stages = engine::Recipe::Stages::all_up_to_target;
  require(std::ranges::includes(engine::base_images(recipe), needed),
          "the classic builder needs what BuildKit needs");
}

const Target target("dockerfile", run);

}  // namespace
}  // namespace gpu_runner::fuzz
