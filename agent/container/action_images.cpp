#include "agent/container/action_images.hpp"

#include "agent/container/api/build.hpp"
#include "agent/container/definition.hpp"
#include "support/crypto.hpp"

namespace gpu_runner::container {
namespace {

bool is_pulled(const Action& action) {
  return action.manifest.image.starts_with("docker://");
}

}  // namespace

Result<std::string> ActionImages::provide(const Action& action, const StopCheck& should_stop,
                                          StepLog& log) {
  const std::lock_guard held(mutex_);
  std::string key = task_of(action);
  // The workspace may change between two uses, each of which has an Action of its own.
  if (!is_pulled(action) && !action.is_remote()) {
    key += fmt::format("{}", static_cast<const void*>(&action));
  }
  if (const auto known = names_.find(key); known != names_.end()) return known->second;

  const Client client(facts_.spec().engine_socket, should_stop);
  const std::string name =
      is_pulled(action) ? image_of(action.manifest.image) : "localhost/action:" + random_hex(8);
  TRY(is_pulled(action)
          ? provide_image(client, wanted_image(name, {}, facts_), log)
          : build_image(client, (action.folder / action.manifest.image).lexically_normal(), name,
                        log));
  return names_[key] = name;
}

std::string ActionImages::task_of(const Action& action) {
  return is_pulled(action) ? "Pull " + image_of(action.manifest.image)
                           : "Build " + to_string(action.reference);
}

}  // namespace gpu_runner::container
