// The worker's side of the job's own tool cache: it is filled at the start, and each tool that a
// step installs is kept for later jobs before the next step can change it.
#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>

#include "agent/common/tool_files.hpp"
#include "agent/log/job_log.hpp"
#include "agent/worker/job/facts.hpp"
#include "support/files.hpp"

namespace gpu_runner::tools {

// The worker's line to the tool service.

// Why the tools came in part or not at all, or why a tool is not kept, is the error of each call.
// For one thread at a time.
class ToolClient {
 public:
  ToolClient(Fd channel, bool has_tools) : channel_(std::move(channel)), has_tools_(has_tools) {}

  // Whether there were tools for the job when it started.
  [[nodiscard]] bool has_tools() const { return has_tools_; }

  [[nodiscard]] Result<> fetch_all(const fs::path& tool_cache) const;

  // `level` is the job's store_level() or its trust_level(). The copy counts only if `check` passes
  // once it is made. Of several jobs that keep one tool, all succeed and the first one's stays.
  [[nodiscard]] Result<> keep(const fs::path& tool_cache, const std::string& tool,
                              const std::string& level,
                              const std::function<Result<>()>& check) const;

 private:
  [[nodiscard]] Result<> await_answer() const;

  Fd channel_;
  bool has_tools_;
};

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
