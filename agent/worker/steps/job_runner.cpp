#include "agent/worker/steps/job_runner.hpp"

#include "agent/common/mirrors/client.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/worker/actions/action_images.hpp"
#include "agent/worker/actions/host_check.hpp"
#include "agent/worker/container/containers.hpp"
#include "agent/worker/steps/background.hpp"
#include "agent/worker/steps/blame.hpp"
#include "agent/worker/steps/container_steps.hpp"
#include "agent/worker/steps/debugger.hpp"
#include "agent/worker/steps/full_disk.hpp"
#include "agent/worker/steps/job_end.hpp"
#include "agent/worker/steps/job_setup.hpp"
#include "agent/worker/steps/step_loop.hpp"
#include "agent/worker/tools/tool_cache.hpp"

namespace gpu_runner {
namespace {

constexpr int setup_number = 1;

std::unique_ptr<StepNode> hook_node(const std::string& name, const std::string& script) {
  const Step step{.id = "__hook", .name = literal_template(name), .condition = "always()"};
  return std::make_unique<StepNode>(StepNode{.step = step, .hook = script});
}

std::vector<Step> with_final_wait(std::vector<Step> steps) {
  if (has_unawaited_background_step(steps)) {
    steps.push_back({.kind = Step::Kind::wait_all, .condition = "always()"});
  }
  return steps;
}

class JobRunner {
 public:
  explicit JobRunner(StepServices& services)
      : services_(services),
        spec_(services.facts.spec()),
        steps_(make_step_list(with_final_wait(spec_.job.steps))),
        started_hook_(hook_node("Set up runner", spec_.started_hook)),
        completed_hook_(hook_node("Complete runner", spec_.completed_hook)) {}

  StepsEnded run() {
    StepLog log(services_.log, setup_number);
    log.start("Set up job", "");
    auto job = set_up_job(services_, steps_, log);
    if (!job) return give_up(job.error(), log);
    const auto planned = plan(*job);
    log.end(Outcome::success);

    StepFrame frame{*job, steps_};
    run_steps(services_, frame, planned);
    // Before the post steps, so that no cache is saved from an edited workspace.
    if (services_.debugger.withholds_success()) job->fail();
    const auto posts = plan_posts(planned.size());
    run_steps(services_, frame, posts);

    const int last =
        posts.empty() ? setup_number + static_cast<int>(planned.size()) : posts.back().number;
    return complete_job(services_, *job, steps_.results, last + 1);
  }

 private:
  StepsEnded give_up(const Error& error, StepLog& log) const {
    const Outcome result = worse_of(JobState({}).status(), Outcome::failure);
    log.error(error.message);
    if (!services_.first_failure) services_.first_failure = runner_cause_in_error(error.message);
    explain_interruption(spec_.job, log);
    return {{result}, job_interruption() == StopOrder::out_of_time, setup_number, result};
  }

  // The started hook, the containers, the pre stages and the main stages.
  std::vector<ScheduledStep> plan(const JobState& job) {
    std::vector<ScheduledStep> planned;
    if (!spec_.started_hook.empty()) planned.push_back({started_hook_.get()});
    if (!spec_.completed_hook.empty()) steps_.posts.push_back(completed_hook_.get());
    container_steps_ = plan_container_steps(services_, steps_);
    for (const auto& node : container_steps_.first) {
      planned.push_back({node.get()});
    }
    if (container_steps_.last) steps_.posts.push_back(container_steps_.last.get());
    if (!services_.facts.host().debug.reopened.empty()) planned.push_back({&reopening_});
    for (const Stage stage : {Stage::pre, Stage::main}) {
      const auto steps = schedule(steps_, stage);
      planned.insert(planned.end(), steps.begin(), steps.end());
    }
    const Scope scope = job_scope(services_.facts, job, {});
    int number = setup_number;
    for (auto& step : planned) {
      step.number = ++number;
      services_.log.event(number,
                          StepPlanned{services_.log.mask(name_of(*step.node, step.stage, scope)),
                                      step.stage == Stage::main ? step.node->step.key : ""});
    }
    return planned;
  }

  // GitHub numbers post steps downward from twice the count of the steps before them.
  [[nodiscard]] std::vector<ScheduledStep> plan_posts(std::size_t earlier) const {
    auto posts = schedule(steps_, Stage::post);
    int number = 2 * (setup_number + static_cast<int>(earlier)) - static_cast<int>(posts.size());
    for (auto& step : posts) {
      step.number = ++number;
    }
    return posts;
  }

  StepServices& services_;
  const WorkerSpec& spec_;
  StepList steps_;
  std::unique_ptr<StepNode> started_hook_;
  std::unique_ptr<StepNode> completed_hook_;
  ContainerSteps container_steps_;
  StepNode reopening_{.step = {.id = "__reopen", .name = literal_template("Reopen the workspace")},
                      .task = [](StepRun& run) { return run.services.debugger.reopen(run); }};
};

// Tells steps and actions where the supervisor's services are.
WorkerSpec with_services(WorkerSpec spec, const actions_cache::CachePlan& cache,
                         const ServiceAddresses& addresses) {
  if (!addresses.engine_socket.empty()) {
    spec.environment.emplace("DOCKER_HOST", "unix://" + addresses.engine_socket.string());
  }
  // Otherwise `docker build` would fetch BuildKit's image, and leave its result in there.
  if (addresses.has_podman) spec.environment.emplace("DOCKER_BUILDKIT", "0");
  if (addresses.cache_port == 0) return spec;
  const std::string address = fmt::format("http://127.0.0.1:{}/", addresses.cache_port);
  Object& variables = spec.job.action_variables;
  variables.set("ACTIONS_RESULTS_URL", address);
  if (cache.keeps_artifacts) variables.set("ACTIONS_RUNTIME_URL", address);
  if (cache.keeps_caches) {
    variables.set("ACTIONS_CACHE_URL", address);
    variables.set("ACTIONS_CACHE_SERVICE_V2", "True");
  }
  if (!cache.forge_has_caches)
    spec.job.flags.set(std::string(actions_cache::host_check_flag), true);
  return spec;
}

}  // namespace

int run_job(const HostSpec& host, const JobPaths& paths, const ServiceAddresses& addresses,
            WorkerLines lines) {
  auto given = join_node_network(host).and_then([](const auto&) { return take_worker_spec(); });
  if (!given) {
    fmt::print(stderr, "{}\n", given.error().message);
    return EXIT_FAILURE;
  }
  const WorkerSpec spec = with_services(std::move(*given), host.cache, addresses);
  JobLog log{JournalWriter(Fd(journal_descriptor))};
  log.hide_secrets_of(spec.job, spec.environment);
  const JobFacts facts(host, spec, paths, addresses.engine_socket);
  StoreClient store(std::move(lines.store));
  const tools::ToolClient tools(std::move(lines.tools.channel), lines.tools.has_tools);
  LocalPlace sandbox(facts);
  container::Containers containers(facts);
  container::ActionImages action_images(facts);
  ActionLibrary actions(facts, store);
  NodeRuntimes node_runtimes(facts, store);
  tools::ToolCache tool_cache(facts, tools);
  debug::Debugger debugger(facts, log, sandbox, std::move(lines.debug));
  StepServices services{facts,         log,   debugger, sandbox,       containers,
                        action_images, store, actions,  node_runtimes, tool_cache};

  StepsEnded ended = JobRunner(services).run();
  ended.ending.verdict = propose_verdict(services.first_failure.value_or(""));
  // No visitor may write to the journal after its last record.
  debugger.close();
  log.event(0, ended);
  const auto written = flush_when_there_is_room(log, paths);
  if (written) return EXIT_SUCCESS;
  fmt::print(stderr, "{}\n", written.error().message);
  return EXIT_FAILURE;
}

}  // namespace gpu_runner
