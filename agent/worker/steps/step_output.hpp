// Takes what a step's process prints: runs its commands, matches problems, and logs the rest.
#pragma once

#include "agent/log/job_log.hpp"
#include "agent/log/line_splitter.hpp"
#include "agent/log/problem_matcher.hpp"
#include "agent/log/workflow_command.hpp"
#include "agent/worker/job/facts.hpp"
#include "agent/worker/steps/state.hpp"

namespace gpu_runner {

class StepOutput {
 public:
  // `env` is the step's `env` context.
  StepOutput(const JobFacts& facts, MatcherSet& matchers, Object env, StepPaths paths, StepLog& log,
             StepEffects& effects);

  void feed(std::string_view bytes);
  void finish();

  // Whether a command was malformed, which fails the step.
  [[nodiscard]] bool has_failed() const { return failed_; }

 private:
  void take_line(std::string_view line, LineKind kind);
  void log_plain(std::string_view line);
  void take_command(const WorkflowCommand& command, std::string_view line);

  [[nodiscard]] Result<> execute(const WorkflowCommand& command, std::string_view line);
  void add_mask(const std::string& secret);
  [[nodiscard]] Result<> stop_commands(const std::string& token, std::string_view line);
  [[nodiscard]] Result<> set_echo(std::string_view value);
  [[nodiscard]] Result<> store_named(const WorkflowCommand& command, Object& values);
  [[nodiscard]] Result<> export_unsecure(const WorkflowCommand& command);
  [[nodiscard]] Result<> change_matchers(const WorkflowCommand& command);
  [[nodiscard]] bool allows(std::string_view switch_name) const;

  const JobFacts& facts_;
  MatcherSet& matchers_;
  Object env_;
  StepLog& log_;
  StepEffects& effects_;
  StepPaths paths_;
  MatcherScanner scanner_;
  LineSplitter splitter_;
  // Set while commands are stopped.
  std::optional<std::string> stop_token_;
  bool echo_;
  bool failed_ = false;
};

}  // namespace gpu_runner
