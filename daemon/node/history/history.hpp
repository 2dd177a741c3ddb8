// One record for each ended job, in STATE/history.db, and the questions that it answers.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "daemon/state/job_folder.hpp"
#include "protocol/journal/journal.hpp"
#include "protocol/value/value.hpp"
#include "support/files.hpp"
#include "support/time.hpp"

namespace gpu_runner::history {

inline constexpr std::array<std::string_view, 3> cache_names{"ccache", "checkout", "actions"};

// Call it before the node adds to the journal. A second call adds nothing. Only warns. Blocks.
void remember(const JobFolder& folder, const JobEnded& ending);

// Calls `work`, and makes its many calls of remember() cheap.
void remember_many(const fs::path& state_folder, const std::function<void()>& work);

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
  // For the job's end.
  Timestamp since;
  // How many jobs are listed. The sums cover all.
  int limit = 20;
};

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
