#include "daemon/forge/github/pool_choice.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Enterprise Server tells each set of every queued job that fits it, and of none that went
// elsewhere.
constexpr std::size_t most_jobs = 10'000;

}  // namespace

PoolChoice::PoolChoice(const std::vector<Pool>& pools, const Labels& registration_labels)
    : pools_(pools), labelled_(with_common_labels(pools, registration_labels)) {}

void PoolChoice::note_labels(std::string job_id, Labels labels) {
  if (job_id.empty() || labels.empty()) return;
  if (jobs_.size() == most_jobs) jobs_.pop_front();
  jobs_.emplace_back(std::move(job_id), std::move(labels));
}

const Pool* PoolChoice::other_pool(const std::string& job_id, const Pool& offered) const {
  const auto job = std::ranges::find_if(
      jobs_, [&](const auto& each) { return equals_ignoring_case(each.first, job_id); });
  if (job == jobs_.end()) return nullptr;
  const auto routed = route(labelled_, job->second);
  if (!routed || (*routed)->gpus == offered.gpus) return nullptr;
  return &pools_[static_cast<std::size_t>(*routed - labelled_.data())];
}

}  // namespace gpu_runner
