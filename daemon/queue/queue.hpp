// The node as a source of jobs sees it: whether there is room, and where to hand a Job in.
// Everything here runs on the event loop.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "daemon/loop/async.hpp"
#include "daemon/queue/pool.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// Only the node looks inside these.
struct Gpu;
struct Room;

// In Job::flags: when the forge queued it, in seconds since 1970.
constexpr std::string_view queued_flag = "gpu_runner.queued";
// The same, under Slurm: what `status`, `logs` and `cancel` call it on the login node.
constexpr std::string_view login_number_flag = "gpu_runner.login_number";

// "HOST/OWNER/NAME" in lower case, as the shares and a pool's `repositories` know it.
[[nodiscard]] std::string full_repository_name(std::string_view server_url, std::string_view name);
[[nodiscard]] std::string full_repository_name(const Job& job);

enum class StopReason {
  cancelled,  // always() and post steps still run
  shutdown,   // the runner is going down: the job fails and its remaining steps are skipped
  killed,     // at once
};

// A job from the moment that the node accepts it. Its folder is kept while someone holds this.
class NodeJob {
 public:
  enum class State { waiting, running, ended };

  // Of a job with GPUs that runs, or else waits for its images. With hold = "job" a running one is
  // always on them.
  enum class Phase { preparing, waiting_for_gpus, on_gpus, pulling_images };

  virtual ~NodeJob() = default;

  // What `status`, `logs` and `cancel` call it.
  [[nodiscard]] virtual const std::string& id() const = 0;
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual const Pool& pool() const = 0;
  [[nodiscard]] virtual State state() const = 0;
  // Exists from the start. Once the job has ended it is whole and holds a JobEnded.
  [[nodiscard]] virtual fs::path journal() const = 0;
  // The journal's last record; valid once the job has ended.
  [[nodiscard]] virtual const JobEnded& ending() const = 0;
  [[nodiscard]] virtual Phase phase() const { return Phase::on_gpus; }
  // Those that it has now. After its end, the last that it had.
  [[nodiscard]] virtual const std::vector<Gpu>& gpus() const = 0;
  // Notified when state() or phase() changes. A job has ended when all its processes are gone.
  [[nodiscard]] virtual Notifier& changed() = 0;

  virtual void stop(StopReason reason) = 0;

  // For the official runner: whether a job has reached it.
  [[nodiscard]] virtual bool has_job_arrived() const { return false; }
  // The `github` context that the hook has told, once. The job then waits for JobQueue::admit().
  [[nodiscard]] virtual std::optional<Value> take_hook_context() { return std::nullopt; }
};

// Room for one job of a pool, held back from everyone else until it is used or given back. It may
// be empty, and may outlive the node.
class Reservation {
 public:
  Reservation() = default;
  Reservation(const Pool& pool, std::shared_ptr<Room> room, Notifier sources)
      : pool_(&pool), room_(std::move(room)), sources_(std::move(sources)) {}
  Reservation(Reservation&&) = default;
  Reservation& operator=(Reservation&& other) noexcept;
  ~Reservation() { give_back(); }

  explicit operator bool() const { return room_ != nullptr; }

  // Wakes the sources, as one of them may have been refused this room.
  void give_back();
  // For a poll that has brought no job: sources that poll would otherwise keep waking each other.
  void give_back_quietly() { room_.reset(); }
  // For the node. Room for another pool is given back, as the job might wait for those very GPUs.
  [[nodiscard]] std::shared_ptr<Room> use_for(const Pool& pool);

 private:
  const Pool* pool_ = nullptr;
  std::shared_ptr<Room> room_;
  Notifier sources_;
};

// For a job that still waits on its forge. While this lasts, nothing that comes later starts if it
// would delay that job. Its end wakes the sources.
class PlaceInLine {
 public:
  virtual ~PlaceInLine() = default;

  // Empty until its turn has come.
  [[nodiscard]] virtual Reservation reserve() = 0;
  // How many jobs wait there, this one included, for a node that can get room for all at once.
  virtual void stand_for(int /*jobs*/) {}
};

class JobQueue {
 public:
  virtual ~JobQueue() = default;

  [[nodiscard]] virtual const std::vector<Pool>& pools() const = 0;

  // How many jobs of this pool could start now. Zero while the node is stopping or paused.
  [[nodiscard]] virtual int capacity(const Pool& pool) = 0;
  // How many jobs without room a source should let its forge assign, so that the node knows of
  // them.
  [[nodiscard]] virtual int jobs_to_ask_for(const Pool& /*pool*/) const { return 1; }
  // The pool in which submit() would run a job with these labels that was taken for this one.
  [[nodiscard]] virtual const Pool* pool_for(const Labels& /*labels*/, const Pool* offered) const {
    return offered;
  }
  // Whether the node has the healthy GPUs for such a job, if need be when others have ended.
  [[nodiscard]] virtual bool can_serve(const Pool& pool) = 0;
  // Whether it would have room if it were idle and every GPU were well.
  [[nodiscard]] virtual bool is_large_enough(const Pool& pool) const = 0;
  // Whether a job waits for room, or a debug session would give its room to one that did.
  [[nodiscard]] virtual bool is_crowded() const = 0;

  // Empty if there is no room now.
  [[nodiscard]] virtual Reservation reserve(const Pool& pool) = 0;
  // It must not outlive the node. `repository` is the job's by full_repository_name(), or a guess
  // at it, or empty.
  [[nodiscard]] virtual std::unique_ptr<PlaceInLine> queue_up(const Pool& pool,
                                                              const std::string& repository) = 0;
  // For a source that cannot see its forge's queue, and whose last job was of this repository:
  // whether the shares favour the last job of another such source, which should then ask first.
  [[nodiscard]] virtual bool should_let_others_ask(const std::string& source,
                                                   const std::string& repository) = 0;

  // The job starts at once on a reservation for its pool, and otherwise when its turn comes.
  // `pool` must outlive it. `runner_name` becomes runner.name; empty for the node's own name.
  // No receipt starts twice: if recall() knows it, that job is returned and the rest is ignored.
  // One that only waited under an earlier daemon keeps its id and its journal. If the pool is not
  // for its repository, it gets another of that size that its labels fit, or is refused.
  [[nodiscard]] virtual Result<std::shared_ptr<NodeJob>> submit(Job job, const Pool& pool,
                                                                Reservation reservation = {},
                                                                std::string runner_name = {}) = 0;
  // Says which job an official runner has taken, so that it gets that one's caches, volumes and
  // history. With an error it goes on without them, if its pool is for every repository.
  virtual void admit(const NodeJob& runner, const Result<Job>& job) = 0;
  // Before that, says what the forge has told of the job, for `status` and the history alone.
  virtual void name_job(const NodeJob& runner, const Job& job) = 0;
  // The job that was started under this receipt, running or ended; null if none was. Its folder is
  // kept for as long as the receipt exists.
  [[nodiscard]] virtual std::shared_ptr<NodeJob> recall(const fs::path& receipt) = 0;
  // The jobs that are waiting, running or handing their GPUs over, oldest first.
  [[nodiscard]] virtual std::vector<std::shared_ptr<NodeJob>> jobs() const = 0;

  // Sources take nothing new from now on, report what they have, and end.
  [[nodiscard]] virtual bool stopping() const = 0;
  // The time for jobs to finish is over too. Until then, sources are as patient with a failing
  // forge as ever.
  [[nodiscard]] virtual bool stops_its_jobs() const = 0;

  // A notifier for the caller's own use, which is also notified when room may have come free and
  // when the node starts to stop.
  [[nodiscard]] Notifier subscribe() { return changed_.follower(); }

  // For a source's work that may bring a job, or that reports one. `drain --wait` outwaits it.
  template <typename T>
  [[nodiscard]] Task<T> counted(Task<T> work) const {
    return holding(work_, std::move(work));
  }

 protected:
  Notifier changed_;
  // Shared, because the event loop may destroy a coroutine after the node.
  std::shared_ptr<const bool> work_ = std::make_shared<const bool>();

 private:
  template <typename T>
  static Task<T> holding([[maybe_unused]] std::shared_ptr<const bool> token, Task<T> work) {
    co_return co_await std::move(work);
  }
};

}  // namespace gpu_runner
