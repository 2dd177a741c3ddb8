// What became of a workflow's jobs, and how the results of their parts add up.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/job/job.hpp"

namespace gpu_runner {

enum class JobResult { success, failure, cancelled, skipped, unrouted };

[[nodiscard]] std::string_view to_string(JobResult result);

// One job, one leg of its matrix, or one call of a reusable workflow. No text here holds a secret.
struct JobReport {
  // The key under `jobs:`; CALLER/INNER inside a called workflow.
  std::string id;
  std::string name;
  JobResult result = JobResult::failure;
  // It failed, and continue-on-error keeps that from failing the run.
  bool tolerated = false;
  // Why it did not run or was stopped; otherwise empty.
  std::string reason;
  Object outputs;
  // NodeJob::id(), or empty if it never went to the node.
  std::string node_job;
  // Such as "caller[0]/inner[2]": unique in the run, and the same if the run is repeated.
  std::string path;
};

struct RunReport {
  // Skipped if every job was. A job that is unrouted or out of time makes it a failure.
  Outcome result = Outcome::failure;
  // In file order, each call before its inner jobs.
  std::vector<JobReport> jobs;
};

// Sums up the legs of a job, or the jobs of a workflow.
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
