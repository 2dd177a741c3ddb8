// One journal for all the jobs of a called workflow, which Gitea knows as a single task.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "daemon/node/node.hpp"

namespace gpu_runner {

// Each job's lines stay together under a heading: one job is followed live, and those that ran
// beside it come afterwards.
class MergedJournal {
 public:
  explicit MergedJournal(JournalWriter writer) : writer_(std::move(writer)) {}

  void add_job(std::string name, std::shared_ptr<NodeJob> job);
  // A line about a job that did not run.
  void add_note(std::string text);

  // Copies a bounded amount, and says whether there is more to copy right now.
  [[nodiscard]] Result<bool> copy_some();

 private:
  struct Part {
    std::string text;
    // Null for a note.
    std::shared_ptr<NodeJob> job;
  };

  bool begin_next_part();
  bool copy_lines();

  JournalWriter writer_;
  std::deque<Part> waiting_;
  Part current_;
  std::optional<JournalReader> reader_;
};

}  // namespace gpu_runner
