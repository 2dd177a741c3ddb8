#include "agent/checkout/stand_alone.hpp"

#include <algorithm>

#include "agent/checkout/git_program.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool names_an_image_build(const Step& step) {
  const std::string text =
      to_lower(step.kind == Step::Kind::run ? display_text(step.script) : step.uses.repository);
  const bool names_an_engine = contains(text, "docker") || contains(text, "podman");
  const bool builds =
      contains(text, "build") || contains(text, "compose") || contains(text, "bake");
  return contains(text, "buildah") || (names_an_engine && builds);
}

Result<> copy_objects(const CheckoutTask& task, const CheckoutSettings& settings) {
  TRY(run_git(task, settings, {"repack", "-a", "-d", "-q"}));
  return remove_tree(settings.git_folder / "objects/info/alternates");
}

}  // namespace

bool builds_an_image(const Job& job) {
  return std::ranges::any_of(job.steps, names_an_image_build);
}

void stand_alone(const CheckoutTask& task, const CheckoutSettings& settings) {
  task.log("This job builds an image, so .git gets its own copy of the mirror's objects");
  const auto copied = copy_objects(task, settings);
  if (!copied) task.log("Warning: git will not work inside an image: " + copied.error().message);
}

}  // namespace gpu_runner
