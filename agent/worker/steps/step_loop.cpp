#include "agent/worker/steps/step_loop.hpp"

#include <algorithm>
#include <future>
#include <ranges>

#include "agent/worker/steps/debugger.hpp"
#include "agent/worker/steps/lifecycle.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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

std::ptrdiff_t slot_count(const JobFacts& facts) {
  const auto chosen = facts.spec().job.flags["system.runner.maxbackgroundsteps"].integer();
  return chosen > 0 ? std::min<std::ptrdiff_t>(chosen, 1000) : 10;
}

bool names(const Step& control, const std::string& id) {
  return control.kind == Step::Kind::wait_all ||
         std::ranges::any_of(control.targets,
                             [&](const auto& target) { return equals_ignoring_case(target, id); });
}

// A step with its own view of the job, so that its thread shares nothing that changes.
struct BackgroundSteps::Task {
  Task(StepServices& services, const StepFrame& parent, StepNode& node, int number)
      : job(parent.job.copy_for_background()),
        list{.results = parent.list.results},
        frame{job, list},
        log(services.log, number),
        run(services, frame, node, Stage::main, log),
        name(name_of(node, Stage::main, run.scope())) {}

  JobState job;
  StepList list;
  StepFrame frame;
  StepLog log;
  StepRun run;
  std::string name;
  bool was_cancelled = false;
  // Last, because its destructor waits for the thread. Empty once it is collected.
  std::future<Outcome> conclusion;
};

BackgroundSteps::BackgroundSteps(StepServices& services, StepFrame& frame)
    : services_(services), frame_(frame), slots_(slot_count(services.facts)) {}

BackgroundSteps::~BackgroundSteps() {
  for (const auto& task : tasks_) {
    if (!task->conclusion.valid()) continue;
    task->conclusion.wait();
    publish(*task);
  }
}

Outcome BackgroundSteps::start(StepNode& node, int number) {
  auto task = std::make_unique<Task>(services_, frame_, node, number);
  const StepDecision decision = begin_step(task->run);
  if (decision != StepDecision::run) {
    end_step(task->run, result_of(decision));
    publish(*task);
    return result_of(decision).conclusion;
  }
  task->conclusion =
      std::async(std::launch::async, &BackgroundSteps::execute, this, std::ref(*task));
  tasks_.push_back(std::move(task));
  return Outcome::success;
}

Outcome BackgroundSteps::control(const Step& step, StepLog& log) {
  std::vector<Task*> named;
  for (const auto& task : tasks_) {
    if (!task->conclusion.valid() || !names(step, task->run.node.step.id)) continue;
    named.push_back(task.get());
    if (step.kind != Step::Kind::cancel) continue;
    task->was_cancelled = true;
    task->run.watch.abort();
  }
  const auto deadline = std::chrono::steady_clock::now() + services_.facts.host().stop_grace;
  Outcome worst = Outcome::success;
  for (Task* task : named) {
    const bool gave_up = step.kind == Step::Kind::cancel &&
                         task->conclusion.wait_until(deadline) != std::future_status::ready;
    if (!gave_up) worst = worse_of(worst, collect(*task, log));
  }
  if (step.kind != Step::Kind::cancel) return worst;
  // The cancel step itself succeeds, but it does not hide an earlier failure.
  if (worst == Outcome::failure) frame_.job.fail();
  return Outcome::success;
}

Outcome BackgroundSteps::execute(Task& task) {
  StepResult result{Outcome::cancelled, Outcome::cancelled};
  while (!task.run.watch.should_stop()) {
    if (!slots_.try_acquire_for(std::chrono::milliseconds(50))) continue;
    result = execute_step(task.run);
    slots_.release();
    break;
  }
  end_step(task.run, result);
  return result.conclusion;
}

Outcome BackgroundSteps::collect(Task& task, StepLog& log) {
  const Outcome conclusion = task.conclusion.get();
  publish(task);
  log.say(fmt::format("{}: {}", task.name, to_string(conclusion)));
  return task.was_cancelled && conclusion == Outcome::cancelled ? Outcome::success : conclusion;
}

void BackgroundSteps::publish(const Task& task) {
  const std::string& id = task.run.node.step.id;
  if (const Value* result = task.list.results.find(id)) frame_.list.results.set(id, *result);
  frame_.job.apply(task.job.exports());
  frame_.list.posts.insert(frame_.list.posts.end(), task.list.posts.begin(), task.list.posts.end());
}

bool is_control(const Step& step) {
  return step.kind != Step::Kind::run && step.kind != Step::Kind::action;
}

// Wait and cancel steps always run.
Outcome run_control_step(StepRun& run, BackgroundSteps& background) {
  run.log.start(name_of(run.node, run.stage, run.scope()), run.node.step.key);
  const Outcome outcome = background.control(run.node.step, run.log);
  const bool tolerated =
      outcome == Outcome::failure &&
      evaluate_boolean(run.node.step.continue_on_error, run.scope(), false).value_or(false);
  const StepResult result{outcome, tolerated ? Outcome::success : outcome};
  end_step(run, result);
  return result.conclusion;
}

}  // namespace

bool has_unawaited_background_step(const std::vector<Step>& steps) {
  std::vector<std::string> running;
  for (const auto& step : steps) {
    std::erase_if(running, [&](const auto& id) { return names(step, id); });
    if (step.background) running.push_back(step.id);
  }
  return !running.empty();
}

std::vector<ScheduledStep> schedule(const StepList& list, Stage stage) {
  std::vector<ScheduledStep> steps;
  if (stage == Stage::post) {
    for (StepNode* node : std::views::reverse(list.posts)) {
      steps.push_back({node, stage});
    }
    return steps;
  }
  for (const auto& node : list.nodes) {
    if (has_stage(*node, stage)) steps.push_back({node.get(), stage});
  }
  return steps;
}

Outcome run_steps(StepServices& services, StepFrame& frame,
                  const std::vector<ScheduledStep>& steps) {
  BackgroundSteps background(services, frame);
  for (const auto& [node, stage, number] : steps) {
    StepLog own_log(services.log, number);
    StepLog& log = frame.caller != nullptr ? frame.caller->log : own_log;
    Outcome conclusion = Outcome::success;
    StepDecision decision = StepDecision::run;
    if (node->step.background && stage == Stage::main) {
      conclusion = background.start(*node, number);
    } else if (StepRun run(services, frame, *node, stage, log); is_control(node->step)) {
      conclusion = run_control_step(run, background);
    } else {
      decision = begin_step(run);
      const StepResult result = decision == StepDecision::run
                                    ? services.debugger.after_step(run, execute_step(run))
                                    : result_of(decision);
      end_step(run, result);
      conclusion = result.conclusion;
    }
    frame.status = worse_of(frame.status, conclusion);
    if (frame.caller == nullptr && conclusion == Outcome::failure) frame.job.fail();
    if (frame.caller != nullptr && decision == StepDecision::bad_condition) break;
  }
  return frame.status;
}

}  // namespace gpu_runner
