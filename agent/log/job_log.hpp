// The only way from a job into its journal. All text is masked on the way.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "agent/log/annotations.hpp"
#include "agent/log/secret_masker.hpp"
#include "protocol/journal/journal.hpp"
#include "support/process.hpp"

namespace gpu_runner {

// For any number of threads.
class JobLog {
 public:
  explicit JobLog(JournalWriter journal) : journal_(std::move(journal)) {}

  // Sets the steps apart from those of the first try, which the journal has.
  void begin_second_try() { is_second_try_ = true; }

  // Call it first. Registers the job's secrets, and the passwords of proxies in `environment`.
  void hide_secrets_of(const Job& job, const Environment& environment);
  void hide(std::string_view secret);
  [[nodiscard]] std::string mask(std::string_view text) const;
  [[nodiscard]] bool finds_secret(std::string_view text) const;

  void line(int step, std::string_view text);
  // The caller has masked the event's texts. A StepsEnded gets the steps' times here.
  void event(int step, const JournalEvent& event);
  Result<> flush();

  // For the job's verdict.
  void note_timed_out_step() { step_timed_out_ = true; }
  [[nodiscard]] bool has_timed_out_step() const { return step_timed_out_; }
  // For the kept caches, which then take no more than from a job that has failed.
  void note_unfinished_work() { has_unfinished_work_ = true; }
  [[nodiscard]] bool has_unfinished_work() const { return has_unfinished_work_; }

  // Held around any use of masker(), and of other state that steps share while they print.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() const {
    return std::unique_lock(mutex_);
  }
  [[nodiscard]] const SecretMasker& masker() const { return masker_; }

 private:
  [[nodiscard]] int in_journal(int step) const {
    return is_second_try_ && step > 0 ? second_try_steps + step : step;
  }
  [[nodiscard]] JournalEvent in_journal(JournalEvent event) const;
  void time_step(int step, const JournalEvent& event, Timestamp time);

  mutable std::recursive_mutex mutex_;
  SecretMasker masker_;
  std::string masked_;
  JournalWriter journal_;
  // One that still runs ends at Timestamp::max().
  std::vector<StepTime> step_times_;
  std::atomic<bool> step_timed_out_ = false;
  std::atomic<bool> has_unfinished_work_ = false;
  bool is_second_try_ = false;
};

// One step's part of the log. The steps of a composite action share their caller's.
class StepLog {
 public:
  StepLog(JobLog& job, int number) : job_(job), number_(number) {}

  void start(std::string_view name, const std::string& key);
  void end(Outcome conclusion);

  // Left in the buffer; see JobLog::flush().
  void line(std::string_view text);
  // Shown at once, for progress.
  void say(std::string_view text);
  // Each is a tagged line, and an annotation while the step's allowance lasts.
  void error(const std::string& message);
  void warning(const std::string& message);
  void annotate(Annotation annotation, std::string_view logged_text);
  void summary(std::string_view markdown);

  [[nodiscard]] JobLog& job() const { return job_; }
  [[nodiscard]] int number() const { return number_; }

 private:
  JobLog& job_;
  int number_;
  int lines_ = 0;
  AnnotationAllowance allowance_;
};

}  // namespace gpu_runner
