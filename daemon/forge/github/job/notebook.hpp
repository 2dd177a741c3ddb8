// How far a job's report has come, kept in its pending job for the next daemon.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemon/forge/docket.hpp"
#include "daemon/loop/async.hpp"

namespace gpu_runner {

// Notes are written in the background. One that is lost, to a crash or a full disk, makes the next
// daemon send again what can be sent twice.
class ReportProgress : public std::enable_shared_from_this<ReportProgress> {
 public:
  // Without a pending job, the notes last as long as this does.
  ReportProgress(Executor executor, std::optional<PendingJob> pending, std::string subject);

  // Reads what an earlier daemon has noted.
  void load();
  // Null if there is no such note.
  [[nodiscard]] const Value& get(std::string_view key) const { return notes_[key]; }
  void set(std::string key, Value note);
  // Ends when all notes so far are stored, or cannot be.
  Task<> flush();

  // Empty without a pending job.
  [[nodiscard]] std::string receipt() const { return pending_ ? pending_->receipt() : ""; }
  // Once GitHub needs to hear no more of the job.
  Task<> remove_pending_job();

 private:
  static Task<> write(std::shared_ptr<ReportProgress> self, PendingJob pending);

  Executor executor_;
  std::optional<PendingJob> pending_;
  std::string subject_;
  Object notes_;
  bool writable_ = true;
  bool failing_ = false;
  // Counts of the changes.
  std::uint64_t made_ = 0;
  std::uint64_t written_ = 0;
  Notifier wrote_;
};

}  // namespace gpu_runner
