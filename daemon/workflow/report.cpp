#include "daemon/workflow/report.hpp"

#include <algorithm>
#include <array>
#include <iterator>

namespace gpu_runner {

std::string_view to_string(JobResult result) {
  constexpr std::array names{"success", "failure", "cancelled", "skipped", "unrouted"};
  return names[static_cast<std::size_t>(result)];
}

void Tally::count(JobResult part) {
  static constexpr std::array best_to_worst{JobResult::skipped, JobResult::success,
                                            JobResult::cancelled, JobResult::unrouted,
                                            JobResult::failure};
  result =
      *std::max(std::ranges::find(best_to_worst, result), std::ranges::find(best_to_worst, part));
}

void Tally::count_leg(const JobReport& leg) {
  count(leg.tolerated ? JobResult::success : leg.result);
  for (const auto& [name, value] : leg.outputs) {
    if (!value.string().empty() || outputs.find(name) == nullptr) outputs.set(name, value);
  }
}

void Tally::append(std::vector<JobReport> more) {
  std::ranges::move(more, std::back_inserter(reports));
}

Value Tally::context() const {
  return Object{{"result", to_string(to_outcome(result))}, {"outputs", outputs}};
}

Tally ended_as(JobReport report) {
  Tally tally;
  tally.count_leg(report);
  tally.reports.push_back(std::move(report));
  return tally;
}

Outcome to_outcome(JobResult result) {
  return parse_outcome(to_string(result)).value_or(Outcome::failure);
}

}  // namespace gpu_runner
