// The node as sources see it: it takes Jobs, gives each a lease and an agent, and keeps its
// journal. Everything here runs on the event loop.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/loop/async.hpp"
#include "daemon/node/scheduler/pool.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

namespace health {
class Watch;
}
class Drains;

enum class StopReason {
  cancelled,  // always() and post steps still run
  shutdown,   // the runner is going down: the job fails and its remaining steps are skipped
  killed,     // at once
};

// A job from the moment that the node accepts it. Its folder is kept while someone holds this.
class NodeJob {
 public:
  enum class State { waiting, running, ended };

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
  // Empty while it waits; still there after its end.
  [[nodiscard]] virtual const std::vector<Gpu>& gpus() const = 0;
  // Notified when state() changes. A job has ended when all its processes are gone.
  [[nodiscard]] virtual Notifier& changed() = 0;

  virtual void stop(StopReason reason) = 0;
};

// Room for one job of a pool, held back from everyone else until it is used or destroyed.
class Reservation {
 public:
  virtual ~Reservation() = default;
};

// A place in the line for GPUs, for a job that still waits on its forge. While it lasts, nothing
// that comes later starts if it would delay that job.
class Turn {
 public:
  virtual ~Turn() = default;
  // Null until its turn has come.
  [[nodiscard]] virtual std::unique_ptr<Reservation> reserve() = 0;
};

class Node {
 public:
  virtual ~Node() = default;

  [[nodiscard]] virtual const Settings& settings() const = 0;
  [[nodiscard]] virtual const Machine& machine() const = 0;
  [[nodiscard]] virtual const std::vector<Pool>& pools() const = 0;
  [[nodiscard]] virtual const fs::path& state_folder() const = 0;
  [[nodiscard]] virtual health::Watch& health() = 0;
  [[nodiscard]] virtual Drains& drains() = 0;

  // How many jobs of this pool could start now. Zero while the node is stopping or paused.
  [[nodiscard]] virtual int capacity(const Pool& pool) = 0;
  // Whether the node has the healthy GPUs for such a job, if need be when others have ended.
  [[nodiscard]] virtual bool can_serve(const Pool& pool) = 0;
  // Whether another process has leased this one of machine().gpus.
  [[nodiscard]] virtual bool is_held_elsewhere(const Gpu& gpu) const = 0;
  // How many accepted jobs wait for a lease.
  [[nodiscard]] virtual int waiting_jobs() const = 0;
  // Null if there is no room now.
  [[nodiscard]] virtual std::unique_ptr<Reservation> reserve(const Pool& pool) = 0;
  // It must not outlive the node.
  [[nodiscard]] virtual std::unique_ptr<Turn> queue_up(const Pool& pool) = 0;
  // Notified when a job has ended, when another process has given GPUs back, and on stopping. Not
  // for a reservation that is dropped, or sources that poll would keep waking each other.
  [[nodiscard]] virtual Notifier& changed() = 0;
  // Why the node asks for no jobs at present, such as a full disk; empty when it does.
  [[nodiscard]] virtual const std::string& pause_reason() const = 0;
  // Sources take nothing new from now on, report what they have, and end.
  [[nodiscard]] virtual bool stopping() const = 0;

  // The job starts at once on a reservation for its pool, and otherwise when its turn comes.
  // `pool` must outlive it. `runner_name` becomes runner.name; empty for the node's own name.
  // No receipt starts twice: if recall() knows it, that job is returned and the rest is ignored.
  // One that only waited under an earlier daemon keeps its id and its journal.
  [[nodiscard]] virtual Result<std::shared_ptr<NodeJob>> submit(
      Job job, const Pool& pool, std::unique_ptr<Reservation> reservation = nullptr,
      std::string runner_name = {}) = 0;

  // Takes over the jobs with a receipt that an earlier daemon started. Only for the holder of the
  // daemon's lock, once, before the event loop turns.
  virtual void adopt_jobs() = 0;
  // The job that was started under this receipt, running or ended; null if none was. Its folder is
  // kept for as long as the receipt exists.
  [[nodiscard]] virtual std::shared_ptr<NodeJob> recall(const fs::path& receipt) = 0;

  // The jobs that are waiting, running or handing their GPUs over, oldest first.
  [[nodiscard]] virtual std::vector<std::shared_ptr<NodeJob>> jobs() const = 0;
  // Makes stopping() true. Jobs go on, and those that wait or are still submitted start.
  virtual void wind_down() = 0;
  // Makes stopping() true and stops every job.
  virtual void stop(StopReason reason) = 0;
  // Ends when every job has ended and been cleaned up. Await it before the node is destroyed.
  virtual Task<> finish() = 0;
};

// Discovers the machine (`description` as for --machine), makes the pools and opens the state
// folder. Several processes may have one state folder open.
[[nodiscard]] Result<std::unique_ptr<Node>> open_node(const Executor& executor, Settings settings,
                                                      const fs::path& state_folder,
                                                      const fs::path& description);

}  // namespace gpu_runner
