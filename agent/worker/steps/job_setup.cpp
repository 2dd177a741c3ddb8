#include "agent/worker/steps/job_setup.hpp"

#include <unistd.h>

#include "support/host.hpp"
#include "support/version.hpp"

namespace gpu_runner {
namespace {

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

}  // namespace

Result<JobState> set_up_job(StepServices& services, StepList& steps, StepLog& log) {
  const JobFacts& facts = services.facts;
  const Job& job = facts.spec().job;
  introduce(facts, log);
  const auto made = make_folders(facts.paths().workspace())
                        .and_then([&] { return facts.restore_files(); })
                        .and_then([&] { return facts.tell_docker_the_proxy(facts.paths().home()); })
                        .and_then([&] { return services.tool_cache.fill(log); });
  if (!made) services.first_failure = "The runner could not make the job's folders.";
  TRY(made);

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

}  // namespace gpu_runner
