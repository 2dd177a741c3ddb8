#include "agent/worker/steps/job_end.hpp"

#include <unistd.h>

#include <csignal>

#include "agent/common/engine/interface.hpp"
#include "agent/common/system/fork.hpp"
#include "agent/worker/ccache/ccache.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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
void end_orphans(StepLog& log) {
  const auto is_orphan = [init = ::getppid(), self = ::getpid()](const ProcessInfo& process) {
    return process.parent == init && process.id != self &&
           name_of(process.id) != engine::process_name;
  };
  for (const pid_t id : find_processes(is_orphan)) {
    log.line(fmt::format("Terminate orphan process: pid ({}) ({})", id, name_of(id)));
    ::kill(id, SIGKILL);
  }
}

}  // namespace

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
  end_orphans(log);
  for (const auto& line : ccache::report(services.facts.paths())) {
    log.line(line);
  }
  end.result = job.status();
  const bool timed_out = job_interruption() == StopOrder::out_of_time ||
                         (end.result == Outcome::failure && services.log.has_timed_out_step());
  return {std::move(end), timed_out, number, conclusion};
}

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

}  // namespace gpu_runner
