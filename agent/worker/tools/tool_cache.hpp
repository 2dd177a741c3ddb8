// The worker's side of the job's own tool cache: it is filled at the start, and each tool that a
// step installs is kept for later jobs before the next step can change it.
#pragma once

#include <mutex>
#include <set>

#include "agent/common/tool_files.hpp"
#include "agent/log/job_log.hpp"
#include "agent/worker/job/facts.hpp"
#include "agent/worker/tools/client.hpp"

namespace gpu_runner::tools {

// For several threads.
class ToolCache {
 public:
  ToolCache(const JobFacts& facts, const ToolClient& client);

  // Copies the stored tools if the sandbox could not mount them. A job can do without them.
  [[nodiscard]] Result<> fill(StepLog& log);

  // Before each stage of a step. Tools from before the first secret are fit for forks.
  void note_step(const Step& step);

  // Around each program of a step.
  void begin_program();
  void end_program(Outcome outcome, StepLog& log);

 private:
  void keep(const std::string& tool, StepLog& log) const;

  const JobFacts& facts_;
  const JobPaths& paths_;
  const ToolClient& client_;
  std::mutex mutex_;
  bool has_secrets_;
  // Those that the job started with, and those that have been judged.
  std::set<std::string> known_;
  int running_ = 0;
  // Since no program was running: when the first one began, and how many have.
  FileTime start_{};
  int begun_ = 0;
};

}  // namespace gpu_runner::tools
