#include "daemon/node/active_jobs.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"

namespace gpu_runner {

std::shared_ptr<LocalJob> ActiveJobs::find(const std::string& id) const {
  const auto found = std::ranges::find(jobs_, id, &LocalJob::id);
  return found == jobs_.end() ? nullptr : *found;
}

int ActiveJobs::waiting() const {
  return static_cast<int>(std::ranges::count_if(jobs_, &LocalJob::wants_room));
}

void ActiveJobs::add(std::shared_ptr<LocalJob> job, RunTimes run_times,
                     const std::shared_ptr<Room>& reserved) {
  Booking booking{.record = std::move(run_times)};
  if (job->wants_room()) {
    booking.run_time = booking.record.estimate();
    booking.ticket = allocator_.line().join(job->pool(), booking.run_time);
    auto room = reserved ? std::optional(std::move(*reserved)) : allocator_.take(booking.ticket);
    if (room) start(*job, booking, std::move(*room));
  }
  bookings_.emplace(job.get(), std::move(booking));
  jobs_.push_back(std::move(job));
}

void ActiveJobs::add_adopted(std::shared_ptr<LocalJob> job) {
  jobs_.push_back(std::move(job));
}

bool ActiveJobs::start_waiting_jobs() {
  for (auto& [job, booking] : bookings_) {
    if (!job->wants_room()) {
      allocator_.line().leave(booking.ticket);
    } else if (std::exchange(booking.started, std::nullopt)) {
      // Its GPUs failed their check.
      allocator_.line().rejoin(booking.ticket, job->pool(), booking.run_time);
    }
  }
  bool started = false;
  const auto ready = allocator_.line().ready(std::chrono::steady_clock::now());
  for (const auto& job : jobs_) {
    if (!job->wants_room()) continue;
    Booking& booking = bookings_.at(job.get());
    if (!std::ranges::binary_search(ready, booking.ticket)) continue;
    if (auto room = allocator_.take(booking.ticket)) {
      start(*job, booking, std::move(*room));
      started = true;
    }
  }
  return started;
}

std::function<void()> ActiveJobs::remove(const std::shared_ptr<LocalJob>& job) {
  jobs_.erase(std::ranges::find(jobs_, job));
  const auto entry = bookings_.extract(job.get());
  if (!entry) return [] {};
  const Booking& booking = entry.mapped();
  allocator_.line().leave(booking.ticket);
  if (!booking.started) return [] {};
  const auto run =
      std::chrono::ceil<Milliseconds>(std::chrono::steady_clock::now() - *booking.started);
  return [record = booking.record, run, result = job->ending().result] {
    const auto recorded = record.record(run, result);
    if (!recorded) log_warning("a job's run time is not recorded: {}", recorded.error().message);
  };
}

void ActiveJobs::start(LocalJob& job, Booking& booking, Room room) {
  const auto started = std::chrono::steady_clock::now();
  booking.started = started;
  allocator_.line().leave(booking.ticket);
  if (booking.run_time)
    allocator_.line().expect_end(room.slot->id, started + booking.run_time->usual);
  job.start(std::move(room));
}

}  // namespace gpu_runner
