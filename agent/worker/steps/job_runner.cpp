#include "agent/worker/steps/job_runner.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "agent/common/engine/interface.hpp"
#include "agent/common/mirrors/request.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/contract/spec_files.hpp"
#include "agent/worker/actions/action_images.hpp"
#include "agent/worker/actions/host_check.hpp"
#include "agent/worker/ccache/ccache.hpp"
#include "agent/worker/container/containers.hpp"
#include "agent/worker/steps/blame.hpp"
#include "agent/worker/steps/debugger.hpp"
#include "agent/worker/steps/full_disk.hpp"
#include "agent/worker/steps/home_checks.hpp"
#include "agent/worker/steps/step_loop.hpp"
#include "agent/worker/steps/step_run.hpp"
#include "agent/worker/steps/unfinished_work.hpp"
#include "agent/worker/tools/tool_cache.hpp"
#include "support/host.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

// The steps that the runner adds to a job that uses containers.

struct ContainerSteps {
  // "Pull" or "Build" for each Docker action that is known by now, and "Initialize containers".
  std::vector<std::unique_ptr<StepNode>> first;
  // "Stop containers", or null.
  std::unique_ptr<StepNode> last;
};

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

ContainerSteps plan_container_steps(const StepServices& services, const StepList& steps) {
  ContainerSteps planned;
  std::set<std::string> seen;
  add_image_steps(steps, seen, planned);
  if (services.containers.empty()) return planned;
  planned.first.push_back(own_step("Initialize containers", "success()", start_containers));
  planned.last = own_step("Stop containers", "always()", stop_containers);
  return planned;
}

// The step "Set up job".

void introduce(const JobFacts& facts, StepLog& log) {
  const WorkerSpec& spec = facts.spec();
  log.line(
      fmt::format("Runner '{}' on {}, gpu-runner {}", spec.runner_name, host_name(), version()));
  for (const auto& line : spec.lease_description) {
    log.line(line);
  }
  for (const auto& gap : facts.host().sandbox.confinement.gaps) {
    log.line("Not enforced: " + gap);
  }
  const kept::KeptSpec& kept = facts.host().kept;
  if (!kept.problem.empty()) {
    log.line(
        fmt::format("The kept caches start empty: {}. Or set cache.keep = false", kept.problem));
  }
  if (spec.job.permissions.empty()) return;
  log.line("##[group]GITHUB_TOKEN Permissions");
  for (const auto& [scope, level] : spec.job.permissions) {
    log.line(fmt::format("{}: {}", scope, to_text(level)));
  }
  log.line("##[endgroup]");
}

Result<Object> evaluate_env(const JobFacts& facts) {
  Object env(KeyCase::exact);
  for (const auto& block : facts.spec().job.env) {
    TRY_ASSIGN(const Object values, evaluate_text_map(block, job_scope(facts, JobState(env), {})));
    env.merge(values);
  }
  return env;
}

Result<RunDefaults> evaluate_defaults(const Job& job, const Scope& scope) {
  Object run;
  for (const auto& block : job.defaults) {
    TRY_ASSIGN(const Value defaults, evaluate(block, scope));
    run.merge(defaults["run"].object());
  }
  return RunDefaults{to_text(run["shell"]), to_text(run["working-directory"])};
}

// Makes the workspace, evaluates the job's `env`, containers and `defaults`, and downloads its
// actions.
Result<JobState> set_up_job(StepServices& services, StepList& steps, StepLog& log) {
  const JobFacts& facts = services.facts;
  const Job& job = facts.spec().job;
  introduce(facts, log);
  const auto made = make_folders(facts.paths().workspace())
                        .and_then([&] { return facts.restore_files(); })
                        .and_then([&] { return facts.write_settings(); })
                        .and_then([&] { return services.tool_cache.fill(log); });
  if (!made) services.first_failure = "The runner could not make the job's folders.";
  TRY(made);
  remove_expected_absent(facts, log);

  TRY_ASSIGN(Object env, evaluate_env(facts));
  JobState state(std::move(env));
  const Scope scope = job_scope(facts, state, {});
  TRY(services.containers.plan(scope, services.log));
  TRY_ASSIGN(services.defaults, evaluate_defaults(job, scope));

  const Fetching fetching{[&](std::string_view line) { log.say(line); },
                          [] { return job_interruption() != StopOrder::none; }};
  TRY(load_remote_actions(steps, {}, services.actions, fetching));
  return state;
}

// The step "Complete job".

constexpr std::size_t largest_outputs = mib;

Result<Object> evaluate_outputs(const Template& source, const Scope& scope, StepLog& log) {
  TRY_ASSIGN(const Object values, evaluate_text_map(source, scope));
  Object outputs;
  std::size_t size = 0;
  for (const auto& [name, value] : values) {
    if (value.string().empty()) continue;
    if (log.job().finds_secret(value.string())) {
      log.warning(fmt::format("Skip output '{}' since it may contain secret.", name));
      continue;
    }
    size += name.size() + value.string().size();
    if (size > largest_outputs) {
      return fail(
          "With '{}' the job's outputs exceed the limit of 1 MiB; pass large data in a file.",
          name);
    }
    outputs.set(name, value);
  }
  return outputs;
}

Result<std::string> evaluate_environment_url(const Template& source, const Scope& scope,
                                             StepLog& log) {
  TRY_ASSIGN(std::string url, evaluate_text(source, scope));
  if (!log.job().finds_secret(url)) return url;
  log.warning("Skip setting environment url as it may contain secret.");
  return std::string();
}

std::string name_of(pid_t process) {
  return std::string(trim(read_file(fmt::format("/proc/{}/comm", process)).value_or("")));
}

// The job's first process would end them anyway; this says so in the log.
void end_orphans(const JobFacts& facts, StepLog& log) {
  const auto is_orphan = [init = ::getppid(), self = ::getpid()](const ProcessInfo& process) {
    return process.parent == init && process.id != self &&
           name_of(process.id) != engine::process_name;
  };
  for (const pid_t id : find_processes(is_orphan)) {
    log.line(fmt::format("Terminate orphan process: pid ({}) ({})", id, name_of(id)));
    if (writes_to_unchecked_cache(facts, id)) log.job().note_unfinished_work();
    ::kill(id, SIGKILL);
  }
}

// Logs why the job was stopped, unless someone simply cancelled it.
void explain_interruption(const Job& job, StepLog& log) {
  const StopOrder interruption = job_interruption();
  if (interruption == StopOrder::out_of_time) {
    log.error(
        fmt::format("The job has exceeded the maximum execution time of {} (timeout-minutes).",
                    describe_duration(job.time_limit)));
  } else if (interruption == StopOrder::shutdown) {
    log.error("The runner has received a shutdown signal, so the job was stopped. Run it again.");
  }
}

// Evaluates the job's outputs, ends the processes that are left, and gives the agent's last record.
// The node ends the step.
StepsEnded complete_job(StepServices& services, JobState& job, const Object& results, int number) {
  const WorkerSpec& spec = services.facts.spec();
  StepLog log(services.log, number);
  log.start("Complete job", "");
  explain_interruption(spec.job, log);

  Outcome conclusion = Outcome::success;
  const auto report = [&](const Error& error) {
    log.error(error.message);
    conclusion = Outcome::failure;
    job.fail();
  };
  const Scope scope = job_scope(services.facts, job, results);
  JobEnded end{.artifacts = services.artifacts.to_array()};
  end.outputs = evaluate_outputs(spec.job.outputs, scope, log).or_else(report).value_or(Object());
  end.environment_url =
      evaluate_environment_url(spec.job.environment_url, scope, log).or_else(report).value_or("");

  services.node_runtimes.warn_about_upgraded(log);
  services.debugger.finish(log);
  end_orphans(services.facts, log);
  ccache::report(services.facts.paths(), log);
  end.result = job.status();
  if (end.result == Outcome::success) explain_unfinished_work(services.facts, log);
  const bool timed_out = job_interruption() == StopOrder::out_of_time ||
                         (end.result == Outcome::failure && services.log.has_timed_out_step());
  return {std::move(end), timed_out, number, conclusion};
}

// See WorkerLines::cache_lookups.
void record_cache_lookups(const Fd& lookups, JobLog& log) {
  std::string marks(64 * kib, '\0');
  const ssize_t count = ::read(lookups.get(), marks.data(), marks.size());
  if (count <= 0) return;
  const auto hits = std::ranges::count(marks, cache_hit_mark);
  log.event(0, CacheUsed{"actions", hits, count - hits});
}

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
      const std::string name = services_.log.mask(name_of(*step.node, step.stage, scope));
      services_.gpus.expect_step(name);
      services_.log.event(number,
                          StepPlanned{name, step.stage == Stage::main ? step.node->step.key : ""});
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

StepsEnded run_own_steps(const JobFacts& facts, JobLog& log, WorkerLines& lines) {
  StoreClient store(std::move(lines.store));
  const tools::ToolClient tools(std::move(lines.tools.channel), lines.tools.has_tools);
  LocalPlace sandbox(facts);
  container::Containers containers(facts);
  container::ActionImages action_images(facts);
  ActionLibrary actions(facts, store);
  NodeRuntimes node_runtimes(facts, store);
  tools::ToolCache tool_cache(facts, tools);
  debug::Debugger debugger(facts, log, sandbox, std::move(lines.debug));
  JobGpus gpus(std::move(lines.gpus), facts.host().on_demand.plan, log);
  StepServices services{facts, log,     debugger,      sandbox,    containers, action_images,
                        store, actions, node_runtimes, tool_cache, gpus};

  StepsEnded ended = JobRunner(services).run();
  ended.ending.verdict = propose_verdict(services.first_failure.value_or(""));
  // No client may write to the journal after its last record.
  debugger.close();
  gpus.close();
  record_cache_lookups(lines.cache_lookups, log);
  return ended;
}

int run_job(const HostSpec& host, const JobPaths& paths, const ServiceAddresses& addresses,
            WorkerLines lines, RunSteps& steps) {
  auto given = join_node_network(host).and_then([](const auto&) { return take_worker_spec(); });
  if (!given) {
    fmt::print(stderr, "{}\n", given.error().message);
    return EXIT_FAILURE;
  }
  const WorkerSpec spec = with_services(std::move(*given), host.cache, addresses);
  JobLog log{JournalWriter(Fd(journal_descriptor))};
  log.hide_secrets_of(spec.job, spec.environment);
  if (spec.is_second_try) log.begin_second_try();
  const JobFacts facts(host, spec, paths, addresses.engine_socket);
  const StepsEnded ended = steps(facts, log, lines);
  log.event(0, ended);
  const auto written = flush_when_there_is_room(log, paths);
  const bool succeeded = ended.ending.result == Outcome::success && !log.has_unfinished_work();
  if (written) return static_cast<int>(succeeded ? kept::Ending::succeeded : kept::Ending::failed);
  fmt::print(stderr, "{}\n", written.error().message);
  return EXIT_FAILURE;
}

}  // namespace gpu_runner
