// The pool for a job whose labels fit several scale sets, of which GitHub picks any.
#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "daemon/queue/pool.hpp"

namespace gpu_runner {

// A job's message lacks its labels, but its scale set has heard of them before.
class PoolChoice {
 public:
  // `pools` must outlive it.
  PoolChoice(const std::vector<Pool>& pools, const Labels& registration_labels);

  void note_labels(std::string job_id, Labels labels);

  // A pool of the size that the job's labels ask for. Null if `offered`, the pool of the runner
  // that GitHub chose, is of that size, or if the labels are not known.
  [[nodiscard]] const Pool* other_pool(const std::string& job_id, const Pool& offered) const;

 private:
  const std::vector<Pool>& pools_;
  // Copies of pools_, with the registration's labels.
  std::vector<Pool> labelled_;
  // The newest last.
  std::deque<std::pair<std::string, Labels>> jobs_;
};

}  // namespace gpu_runner
