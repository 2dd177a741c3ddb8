// The node's jobs that wait, run or hand their GPUs over, and their places in the line.
#pragma once

#include <functional>
#include <list>
#include <map>

#include "daemon/node/history/run_times.hpp"
#include "daemon/node/local_job.hpp"

namespace gpu_runner {

class ActiveJobs {
 public:
  explicit ActiveJobs(Allocator& allocator) : allocator_(allocator) {}

  // Oldest first.
  [[nodiscard]] const std::list<std::shared_ptr<LocalJob>>& jobs() const { return jobs_; }
  [[nodiscard]] std::shared_ptr<LocalJob> find(const std::string& id) const;
  // How many want room.
  [[nodiscard]] int waiting() const;

  // Starts the job if room is reserved or free, unless it has been stopped.
  void add(std::shared_ptr<LocalJob> job, RunTimes run_times,
           const std::shared_ptr<Room>& reserved);
  void add_adopted(std::shared_ptr<LocalJob> job);
  // Says whether any started.
  bool start_waiting_jobs();
  // For a job that has ended. Gives the blocking work of recording its run time.
  [[nodiscard]] std::function<void()> remove(const std::shared_ptr<LocalJob>& job);

 private:
  // What the line knows of a job. An adopted one has none.
  struct Booking {
    RunTimes record;
    std::optional<RunTime> run_time;
    Allocator::Ticket ticket = 0;
    std::optional<std::chrono::steady_clock::time_point> started;
  };

  void start(LocalJob& job, Booking& booking, Room room);

  Allocator& allocator_;
  std::list<std::shared_ptr<LocalJob>> jobs_;
  std::map<const LocalJob*, Booking> bookings_;
};

}  // namespace gpu_runner
