// Steps that run beside the others, each on a thread, and the steps that wait for or cancel them.
#pragma once

#include <semaphore>

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

// What a background step sets reaches `frame` only when a control step names it.
class BackgroundSteps {
 public:
  BackgroundSteps(StepServices& services, StepFrame& frame);
  // Waits for the steps that a `cancel` gave up waiting for.
  ~BackgroundSteps();

  // Gives success once the step is under way, or the result of one that does not run.
  [[nodiscard]] Outcome start(StepNode& node, int number);

  // Runs a wait, wait-all or cancel step.
  [[nodiscard]] Outcome control(const Step& step, StepLog& log);

 private:
  struct Task;

  [[nodiscard]] Outcome execute(Task& task);
  [[nodiscard]] Outcome collect(Task& task, StepLog& log);
  void publish(const Task& task);

  StepServices& services_;
  StepFrame& frame_;
  std::counting_semaphore<> slots_;
  std::vector<std::unique_ptr<Task>> tasks_;
};

// Whether no later wait or cancel step names one of the background steps.
[[nodiscard]] bool has_unawaited_background_step(const std::vector<Step>& steps);

}  // namespace gpu_runner
