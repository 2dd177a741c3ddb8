#include "daemon/forge/gitea/taken_tasks.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <exception>

#include "daemon/forge/gitea/reporter.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/state/state_folder.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int key_format = 1;
constexpr std::int64_t most_reports_at_once = 100;

fs::path file_of(const fs::path& state_folder, std::string_view owner) {
  return state_folder / "request-keys" / sha256_hex(owner).substr(0, 24);
}

Task<> run_task(std::shared_ptr<TaskRun> task) {
  co_await task->run();
}

}  // namespace

RequestKey::RequestKey(const fs::path& state_folder, std::string_view owner)
    : file_(file_of(state_folder, owner)) {
  const auto stored = load_document(file_, key_format);
  is_writable_ = stored || stored.error().kind != ErrorKind::bad_input;
  // A loss of power may have left the key of a task that has run.
  if (stored && (*stored)["boot"].string() == boot_id()) text_ = (*stored)["key"].string();
  if (stored) {
    unanswered_ = {parse_integer(trim((*stored)["unanswered"].string())).value_or(0),
                   parse_integer(trim((*stored)["version"].string())).value_or(0)};
  }
  if (!text_.empty()) return;
  if (is_writable_) ::unlink(file_.c_str());
  text_ = random_uuid();
  is_that_of_unanswered_ = false;
  set_unanswered(unanswered_);
}

Result<> RequestKey::remove(const fs::path& state_folder, std::string_view owner) {
  return remove_tree(file_of(state_folder, owner));
}

void RequestKey::renew() {
  text_ = random_uuid();
  is_that_of_unanswered_ = true;
  set_unanswered({});
}

// Fetching goes on if the key cannot be stored, but a used one must not stay.
void RequestKey::set_unanswered(Unanswered unanswered) {
  unanswered_ = unanswered;
  if (is_writable_ && !store()) ::unlink(file_.c_str());
}

// This happens at every poll, and the length never changes, so the file is overwritten in place.
// That costs the disk next to nothing, and works when it is full.
Result<> RequestKey::store() const {
  TRY(make_folders(file_.parent_path(), 0700));
  TRY_ASSIGN(const Fd file, open_file(file_, O_WRONLY | O_CREAT, 0600));
  const Object document{{"format", key_format},
                        {"boot", boot_id()},
                        {"key", text_},
                        {"unanswered", fmt::format("{:20}", unanswered_.count)},
                        {"version", fmt::format("{:20}", unanswered_.version)}};
  return write_all(file.get(), to_json(document));
}

// The forge is asked first, so that no job starts for a task that has been cancelled meanwhile.
Task<> TakenTasks::resume() {
  auto all_pending = PendingJob::list(forge_.state_folder, pending_job_owner(forge_.registration));
  bool forge_answers = true;
  for (PendingJob& pending : all_pending) {
    // Asking with it again would cost the running job its token.
    if (pending.content()["request_key"].string() == request_key_.text()) request_key_.renew();
    const auto task = std::make_shared<TaskRun>(forge_, std::move(pending));
    if (tasks_.contains(task->id())) continue;
    log_info("going on with task {} from {}", task->id(), forge_.registration.url);
    if (forge_answers) forge_answers = co_await hear_of_cancel(forge_, *task);
    start(task);
  }
}

Task<GiteaResult<FetchReply>> TakenTasks::fetch(std::int64_t tasks_version) {
  // A connection that the server has just closed looks like a lost answer, so that has a second
  // try.
  for (bool last = false;; last = true) {
    const Unanswered earlier = request_key_.unanswered();
    bool is_repeated = false;
    if (earlier.count > 0 && request_key_.is_that_of_unanswered()) {
      is_repeated = co_await forge_.client.knows_request_keys();
    }
    const bool is_alike = earlier.count == 0 || earlier.version == tasks_version;
    request_key_.set_unanswered({earlier.count + 1, is_alike ? tasks_version : 0});
    auto reply = co_await forge_.client.fetch_task(tasks_version, request_key_.text());
    if (!reply && !reply.error().reply_lost) request_key_.set_unanswered(earlier);
    if (!reply && (last || !reply.error().reply_lost || forge_.queue.stopping())) co_return reply;
    if (!reply) continue;
    if (!is_repeated) report_losses(earlier, reply->tasks_version);
    if (tasks_.contains(reply->task["id"].integer())) reply->task = Value();
    if (reply->task.is_null()) request_key_.renew();
    co_return reply;
  }
}

// The forge does not look for a task while its version is the one that a fetch names.
void TakenTasks::report_losses(const Unanswered& fetches, std::int64_t present_version) {
  if (fetches.version != 0 && fetches.version == present_version) return;
  for (std::int64_t each = 0; each < std::min(fetches.count, most_reports_at_once); ++each) {
    lost_.report({}, "the answer to a request for a job was cut off, or the daemon ended first");
  }
}

std::shared_ptr<const TaskRun> TakenTasks::take(Value task, const Pool& pool,
                                                Reservation reservation) {
  const auto run = std::make_shared<TaskRun>(forge_, std::move(task), request_key_.text(), pool,
                                             std::move(reservation));
  request_key_.renew();
  log_info("took task {} from {}", run->id(), forge_.registration.url);
  start(run);
  return run;
}

// A call comes whatever is declared, so fetching stops when many tasks have no job that runs.
bool TakenTasks::may_take_more() const {
  constexpr int most_idle = 64;
  const auto is_idle = [](const auto& task) { return !task.second->is_running(); };
  return !forge_.queue.stopping() && std::ranges::count_if(tasks_, is_idle) < most_idle;
}

int TakenTasks::waiting_unasked() const {
  return static_cast<int>(
      std::ranges::count_if(tasks_, [](const auto& task) { return task.second->waits_unasked(); }));
}

bool TakenTasks::has_one_on_its_way(const Pool* pool) const {
  return std::ranges::any_of(tasks_, [&](const auto& task) {
    return task.second->is_on_its_way() && (pool == nullptr || task.second->pool() == pool);
  });
}

bool TakenTasks::are_all_stored() const {
  return std::ranges::all_of(tasks_,
                             [](const auto& task) { return task.second->pending().has_value(); });
}

void TakenTasks::start(const std::shared_ptr<TaskRun>& task) {
  tasks_.emplace(task->id(), task);
  task->find_pool();
  spawn(executor_, "a task", run_task(task));
  spawn(executor_, "a task's report", forge_.queue.counted(see_through(task)));
}

Task<> TakenTasks::see_through(std::shared_ptr<TaskRun> task) {
  bool reported = false;
  try {
    reported = co_await report_task(forge_, *task);
  } catch (const std::exception& error) {
    log_error("reporting task {} ended unexpectedly: {}", task->id(), error.what());
    task->cancel();
  }
  while (!task->ending()) {
    co_await task->ended().wait();
  }
  log_info("task {} from {} ended: {}", task->id(), forge_.registration.url,
           to_string(task->ending()->result));
  if (reported && task->pending()) {
    const auto removed = task->pending()->remove();
    if (!removed) log_warning("{}", removed.error().message);
  }
  tasks_.erase(task->id());
  // The result may have made further jobs ready.
  forge_.changed.notify();
}

}  // namespace gpu_runner
