// A service that the supervisor offers to its job, from a process that the job cannot reach.
//
// The process starts with the first connection, so a job that never asks pays nothing, and it needs
// no daemon.
#pragma once

#include <functional>
#include <vector>

#include "support/fd.hpp"

namespace gpu_runner {

struct SideService {
  Fd listener;
  // Runs with the supervisor's rights and no descriptors but these, and gives an exit status. `job`
  // is the job's first process: it leads into the job's namespaces, and is readable once the job
  // has ended. The supervisor then waits for this to return, for five minutes at most.
  std::function<int(const Fd& listener, const Fd& job)> serve;
  // Further descriptors that it keeps, such as those of spec_files.hpp.
  std::vector<int> shares;
};

// The supervisor's part.
class SideServices {
 public:
  explicit SideServices(std::vector<SideService> services) : waiting_(std::move(services)) {}

  // Of those that have not started.
  [[nodiscard]] std::vector<int> listeners() const;
  void start(int listener, const Fd& job);
  void wait_for_all() const;

 private:
  std::vector<SideService> waiting_;
  std::vector<Fd> processes_;
};

}  // namespace gpu_runner
