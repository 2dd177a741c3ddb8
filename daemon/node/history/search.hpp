// Questions to the history. Every call blocks.
#pragma once

#include <cstdint>
#include <string>

#include "protocol/value/value.hpp"
#include "support/files.hpp"
#include "support/time.hpp"

namespace gpu_runner::history {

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
