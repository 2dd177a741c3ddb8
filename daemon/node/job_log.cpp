#include "daemon/node/job_log.hpp"

#include "daemon/loop/system_journal.hpp"
#include "daemon/node/history/facts.hpp"

namespace gpu_runner {
namespace {

LogFields fields_of(const JobFolder& job) {
  const history::Facts facts = history::read_facts(job).value_or(history::Facts());
  LogFields fields{{"GPU_RUNNER_JOB", job.id()},
                   {"GPU_RUNNER_JOB_NAME", facts.name},
                   {"GPU_RUNNER_REPOSITORY", facts.repository},
                   {"GPU_RUNNER_WORKFLOW", facts.workflow},
                   {"GPU_RUNNER_POOL", facts.pool}};
  for (const auto& gpu : facts.gpus) {
    fields.emplace_back("GPU_RUNNER_GPU", gpu);
  }
  return fields;
}

}  // namespace

void write_job_log(LogLevel level, const JobFolder& job, std::string_view message) {
  write_log(level, message, is_logging_to_system_journal() ? fields_of(job) : LogFields());
}

}  // namespace gpu_runner
