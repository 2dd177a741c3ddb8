// Runners that the registration no longer has, back only to see an earlier daemon's jobs through:
// their pool has left the settings, or they were replaced.
#pragma once

#include <list>
#include <string>

#include "daemon/forge/github/runners/runner.hpp"

namespace gpu_runner {

class FormerRunners {
 public:
  explicit FormerRunners(GitHubContext& github) : github_(github) {}

  void adopt(LeftJob left);
  // Ends when all their jobs are completed. The context is notified as each runner goes.
  Task<> run();

  [[nodiscard]] bool empty() const { return runners_.empty(); }
  [[nodiscard]] bool has_runner(const std::string& name) const;

 private:
  Task<> run_one(std::list<Runner>::iterator runner);

  GitHubContext& github_;
  std::list<Pool> pools_;
  std::list<Runner> runners_;
};

}  // namespace gpu_runner
