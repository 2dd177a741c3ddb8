// How far a job's report has come, kept in its docket for the next daemon.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemon/forge/docket.hpp"
#include "daemon/loop/async.hpp"

namespace gpu_runner {

// Notes are written in the background. One that is lost, to a crash or a full disk, makes the next
// daemon send again what can be sent twice.
class Notebook : public std::enable_shared_from_this<Notebook> {
 public:
  // Without a docket, the notes last as long as this does.
  Notebook(Executor executor, std::optional<Docket> docket, std::string subject);

  // Reads what an earlier daemon has noted.
  void load();
  // Null if there is no such note.
  [[nodiscard]] const Value& get(std::string_view key) const { return notes_[key]; }
  void set(std::string key, Value note);
  // Ends when all notes so far are stored, or cannot be.
  Task<> flush();

  // Empty without a docket.
  [[nodiscard]] std::string receipt() const { return docket_ ? docket_->receipt() : ""; }
  // Once GitHub needs to hear no more of the job.
  Task<> remove_docket();

 private:
  static Task<> write(std::shared_ptr<Notebook> self, Docket docket);

  Executor executor_;
  std::optional<Docket> docket_;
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
