// Sums up the legs of a job, or the jobs of a workflow.
#pragma once

#include <vector>

#include "daemon/workflow/report.hpp"

namespace gpu_runner {

struct Tally {
  // The worst of its parts. A tolerated failure counts as a success.
  JobResult result = JobResult::skipped;
  Object outputs;
  std::vector<JobReport> reports;

  void count(JobResult part);
  // A later leg's output replaces an earlier one's, unless it is empty.
  void count_leg(const JobReport& leg);
  void append(std::vector<JobReport> more);

  // As `needs.ID` and `jobs.ID` show it.
  [[nodiscard]] Value context() const;
};

// Of a job that has one report and no legs.
[[nodiscard]] Tally ended_as(JobReport report);

// A forge knows no unrouted job: it is a failure.
[[nodiscard]] Outcome to_outcome(JobResult result);

}  // namespace gpu_runner
