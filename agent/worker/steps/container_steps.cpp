#include "agent/worker/steps/container_steps.hpp"

#include <set>

#include "agent/worker/actions/action_images.hpp"
#include "agent/worker/container/containers.hpp"

namespace gpu_runner {
namespace {

std::unique_ptr<StepNode> own_step(const std::string& name, const std::string& condition,
                                   decltype(StepNode::task) task) {
  const Step step{.id = "__containers", .name = literal_template(name), .condition = condition};
  return std::make_unique<StepNode>(StepNode{.step = step, .task = std::move(task)});
}

void add_image_steps(const StepList& steps, std::set<std::string>& seen, ContainerSteps& planned) {
  for (const auto& node : steps.nodes) {
    add_image_steps(node->children, seen, planned);
    const Action* action = node->action.get();
    if (action == nullptr || action->manifest.kind != ActionManifest::Kind::docker) continue;
    const std::string name = container::ActionImages::task_of(*action);
    if (!seen.insert(name).second) continue;
    planned.first.push_back(own_step(name, "success()", [action](StepRun& run) -> Result<> {
      TRY(run.services.action_images.provide(*action, run.stop_check(), run.log));
      return {};
    }));
  }
}

Result<> start_containers(StepRun& run) {
  auto started = run.services.containers.start(run.stop_check(), run.log);
  if (run.services.containers.has_pool_image_failed()) {
    run.effects.runner_cause = "The node could not get or start the image of the job's pool.";
  }
  TRY_ASSIGN(Object context, std::move(started));
  run.frame.job.set_containers(std::move(context));
  return {};
}

Result<> stop_containers(StepRun& run) {
  run.services.containers.stop(run.log);
  return {};
}

}  // namespace

ContainerSteps plan_container_steps(const StepServices& services, const StepList& steps) {
  ContainerSteps planned;
  std::set<std::string> seen;
  add_image_steps(steps, seen, planned);
  if (services.containers.empty()) return planned;
  planned.first.push_back(own_step("Initialize containers", "success()", start_containers));
  planned.last = own_step("Stop containers", "always()", stop_containers);
  return planned;
}

}  // namespace gpu_runner
