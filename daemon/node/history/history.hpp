// One record for each ended job, in STATE/history.db, and the questions that it answers.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/node/history/facts.hpp"
#include "daemon/node/history/measurement.hpp"
#include "daemon/state/job_folder.hpp"
#include "protocol/journal/journal.hpp"
#include "protocol/value/value.hpp"
#include "support/files.hpp"
#include "support/time.hpp"

namespace gpu_runner::history {

inline constexpr std::array<std::string_view, 3> cache_names{"ccache", "checkout", "actions"};

struct EndedRun {
  Facts facts;
  Period time;
  std::vector<Period> leases;
  Measurement measured;
};

// Call it before the node adds to the journal. Nothing for a job without facts. Blocks.
[[nodiscard]] std::optional<EndedRun> measure_run(const JobFolder& folder,
                                                  const std::vector<StepTime>& steps);

// {gpu_seconds, gpu_used_seconds, gpu_wait_seconds}. The first two count each of its GPUs.
[[nodiscard]] Object describe_gpu_time(const EndedRun& run);

// A second call adds nothing. Only warns. Blocks.
void remember(const JobFolder& folder, const EndedRun& run, const JobEnded& ending);

// Calls `work`, and makes its many calls of remember() cheap.
void remember_many(const fs::path& state_folder, const std::function<void()>& work);

// For make_profile(): the job's last runs that are telling and were not cancelled, the newest
// first. None after an error. Quick enough for the event loop.
[[nodiscard]] std::vector<Timeline> recall_runs(const fs::path& state_folder, const Job& job,
                                                const std::string& pool);

// An empty text lets every job pass.
struct Filter {
  // Parts of these, in any letter case.
  std::string repository;
  std::string name;
  // Exactly these. `gpu` is a PCI address or an id.
  std::string pool;
  std::string result;
  std::string verdict;
  std::string gpu;
  // Only those that failed or have a verdict.
  bool failed = false;
  // For the job's end.
  Timestamp since;
  // How many jobs are listed. The sums cover all.
  int limit = 20;
  bool lists_steps = true;
};

// As typed after --since. An empty text lets every job pass.
[[nodiscard]] Result<Timestamp> parse_since(const std::string& text);

// {count, jobs, repositories, caches}: the newest job and the busiest repository come first.
[[nodiscard]] Result<Value> search(const fs::path& state_folder, const Filter& filter);

// Gives each job that is recorded after this was made, once.
class Follower {
 public:
  explicit Follower(fs::path state_folder) : state_folder_(std::move(state_folder)) {}

  // Some more of them; empty if there are none.
  [[nodiscard]] Result<Array> next();

 private:
  fs::path state_folder_;
  Timestamp start_ = now();
  std::int64_t last_ = 0;
};

}  // namespace gpu_runner::history
