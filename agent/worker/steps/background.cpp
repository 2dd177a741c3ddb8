#include "agent/worker/steps/background.hpp"

#include <algorithm>
#include <future>

#include "agent/worker/steps/lifecycle.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::ptrdiff_t slot_count(const JobFacts& facts) {
  const auto chosen = facts.spec().job.flags["system.runner.maxbackgroundsteps"].integer();
  return chosen > 0 ? std::min<std::ptrdiff_t>(chosen, 1000) : 10;
}

bool names(const Step& control, const std::string& id) {
  return control.kind == Step::Kind::wait_all ||
         std::ranges::any_of(control.targets,
                             [&](const auto& target) { return equals_ignoring_case(target, id); });
}

}  // namespace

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

bool has_unawaited_background_step(const std::vector<Step>& steps) {
  std::vector<std::string> running;
  for (const auto& step : steps) {
    std::erase_if(running, [&](const auto& id) { return names(step, id); });
    if (step.background) running.push_back(step.id);
  }
  return !running.empty();
}

}  // namespace gpu_runner
