#include "daemon/app/run/run_summary.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

const JobTrace& trace_of(const JobReport& job, const JobTraces& traces) {
  static const JobTrace none;
  const auto found = traces.find(job.node_job);
  return found == traces.end() ? none : found->second;
}

Object job_document(const JobReport& job, const JobTrace& trace) {
  Array gpus;
  for (const auto& gpu : trace.gpus) {
    gpus.emplace_back(gpu.pci);
  }
  Array steps;
  for (const auto& [number, step] : trace.steps) {
    steps.emplace_back(Object{{"name", step.name}, {"result", to_string(step.result)}});
  }
  return {{"id", job.id},
          {"name", job.name},
          {"result", to_string(job.result)},
          {"gpus", gpus},
          {"outputs", job.outputs},
          {"steps", steps},
          {"verdict", trace.verdict},
          {"usage", trace.usage},
          {"reason", job.reason.empty() ? Value() : Value(job.reason)}};
}

// Without the domain that nearly every machine has, eight addresses fit a line.
std::string short_addresses(const std::vector<Gpu>& gpus) {
  constexpr std::string_view usual_domain = "0000:";
  std::vector<std::string> addresses;
  addresses.reserve(gpus.size());
  for (const auto& gpu : gpus) {
    addresses.push_back(
        gpu.pci.substr(gpu.pci.starts_with(usual_domain) ? usual_domain.size() : 0));
  }
  return addresses.empty() ? "-" : join(addresses, " ");
}

}  // namespace

Outcome run_result(const RunReport& report) {
  return report.result == Outcome::skipped ? Outcome::success : report.result;
}

Object run_document(const RunReport& report, const JobTraces& traces, const Machine& machine) {
  Array jobs;
  for (const auto& job : report.jobs) {
    jobs.emplace_back(job_document(job, trace_of(job, traces)));
  }
  return {
      {"result", to_string(run_result(report))}, {"jobs", jobs}, {"simulated", machine.simulated}};
}

void print_run_table(const Terminal& terminal, const RunReport& report, const JobTraces& traces) {
  std::vector<std::vector<std::string>> rows{{"JOB", "RESULT", "GPUS", "TIME"}};
  for (const auto& job : report.jobs) {
    const JobTrace& trace = trace_of(job, traces);
    const std::string result(to_string(job.result));
    rows.push_back({terminal.sanitized(job.name),
                    job.tolerated ? terminal.styled(Style::yellow, result + " (allowed)")
                                  : terminal.styled(style_of(job.result), result),
                    short_addresses(trace.gpus),
                    trace.duration.count() > 0 ? describe_duration(trace.duration) : "-"});
  }
  terminal.print_table(rows);
}

}  // namespace gpu_runner
