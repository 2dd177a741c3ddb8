// The tasks of one registration, each from its fetch until the forge knows its end.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "daemon/forge/gitea/task_run.hpp"
#include "daemon/forge/lost_jobs.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Fetches that the forge may have acted on, and whose answers have not arrived.
struct Unanswered {
  std::int64_t count = 0;
  // The version that they all named, or else zero.
  std::int64_t version = 0;
};

// The key of the next fetch. Forgejo answers a key that it knows with the same task, so a daemon
// that asks with its predecessor's key gets the task that was on its way to that one.
class RequestKey {
 public:
  // `owner` is as for PendingJob.
  RequestKey(const fs::path& state_folder, std::string_view owner);
  // For a registration that is given up.
  [[nodiscard]] static Result<> remove(const fs::path& state_folder, std::string_view owner);

  [[nodiscard]] const std::string& text() const { return text_; }
  // Once a fetch has been answered, and its task is stored.
  void renew();

  // They are stored with the key, and forgotten with it.
  [[nodiscard]] const Unanswered& unanswered() const { return unanswered_; }
  void set_unanswered(Unanswered unanswered);
  // False if some of them had a key that is no longer known.
  [[nodiscard]] bool is_that_of_unanswered() const { return is_that_of_unanswered_; }

 private:
  [[nodiscard]] Result<> store() const;

  fs::path file_;
  std::string text_;
  Unanswered unanswered_;
  bool is_that_of_unanswered_ = true;
  bool is_writable_ = true;
};

// It must be empty before it is destroyed.
class TakenTasks {
 public:
  TakenTasks(Executor executor, GiteaConnection& forge)
      : executor_(std::move(executor)),
        forge_(forge),
        request_key_(forge.state_folder, pending_job_owner(forge.registration)),
        lost_(forge.state_folder, pending_job_owner(forge.registration), forge.registration.url) {}

  // Goes on with those that an earlier daemon left, oldest first.
  Task<> resume();
  // As GiteaClient::fetch_task(), but a task that is here already counts as none. An answer also
  // settles whether earlier fetches have lost a task.
  Task<GiteaResult<FetchReply>> fetch(std::int64_t tasks_version);
  [[nodiscard]] bool has_unanswered_fetch() const { return request_key_.unanswered().count > 0; }
  [[nodiscard]] const LostJobs& lost() const { return lost_; }
  // As for TaskRun. Renews the request key.
  std::shared_ptr<const TaskRun> take(Value task, const Pool& pool, Reservation reservation);

  [[nodiscard]] bool empty() const { return tasks_.empty(); }
  [[nodiscard]] bool may_take_more() const;
  // As TaskRun::waits_unasked().
  [[nodiscard]] int waiting_unasked() const;
  // To that pool, or to any.
  [[nodiscard]] bool has_one_on_its_way(const Pool* pool = nullptr) const;
  [[nodiscard]] bool are_all_stored() const;

 private:
  void report_losses(const Unanswered& fetches, std::int64_t present_version);
  void start(const std::shared_ptr<TaskRun>& task);
  Task<> see_through(std::shared_ptr<TaskRun> task);

  Executor executor_;
  GiteaConnection& forge_;
  RequestKey request_key_;
  LostJobs lost_;
  std::map<std::int64_t, std::shared_ptr<TaskRun>> tasks_;
};

// Decides when to fetch, and with which labels. It alone calls Declare and FetchTask for a
// registration, so that each fetch is made under the labels that were declared for it.
class Poller {
 public:
  virtual ~Poller() = default;

  // One round, and only one at a time.
  virtual Task<GiteaResult<void>> look_for_tasks() = 0;
  // Until the next round, unless the node changes.
  [[nodiscard]] virtual Milliseconds rest() = 0;
  // Forgets what the forge has been told and has said.
  virtual void start_afresh() = 0;
  virtual void describe(SourceStatus& /*status*/) const {}
};

}  // namespace gpu_runner
