// One log for all the jobs of a called workflow, which Gitea knows as a single task.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/forge/gitea/task_log.hpp"
#include "daemon/forge/pending_job.hpp"
#include "daemon/queue/queue.hpp"

namespace gpu_runner {

// Each job's lines stay together under a heading: one job is followed live, and those that ran
// beside it come afterwards. Nothing is copied. Only the order of the parts is a matter of timing,
// and that is saved as the pending job's progress before a part gives its first line.
class MergedJournal final : public LogFeed {
 public:
  // Begins with the parts that the pending job lists.
  MergedJournal(JobQueue& queue, PendingJob pending);

  // A receipt names a part, and one that is known already is ignored.
  void add_job(const fs::path& receipt, std::shared_ptr<NodeJob> job);
  // A line about a job that did not run.
  void add_note(const fs::path& receipt, std::string text);

  [[nodiscard]] std::optional<JournalRecord> next() override;
  [[nodiscard]] std::uint64_t offset() const override { return offset_; }
  void rewind() override;

 private:
  struct Part {
    std::string key;
    std::string text;
    // Null for a note.
    std::shared_ptr<NodeJob> job;
  };

  void add(Part part);
  bool choose_next_part();
  void save_order();
  [[nodiscard]] JournalRecord begin_part(const Part& part);
  [[nodiscard]] std::optional<JournalRecord> continue_part(const Part& part);
  [[nodiscard]] JournalRecord own_line(std::string_view text);

  PendingJob pending_;
  std::set<std::string> keys_;
  std::deque<Part> waiting_;
  std::vector<Part> chosen_;
  bool is_order_saved_ = true;

  // In chosen_.
  std::size_t position_ = 0;
  // Nothing between parts.
  std::optional<Result<JournalReader>> reader_;
  std::uint64_t offset_ = 0;
  std::string line_;
};

}  // namespace gpu_runner
