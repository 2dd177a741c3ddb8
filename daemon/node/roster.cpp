#include "daemon/node/roster.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"

namespace gpu_runner {

std::shared_ptr<LocalJob> Roster::find(const std::string& id) const {
  const auto found = std::ranges::find(jobs_, id, &LocalJob::id);
  return found == jobs_.end() ? nullptr : *found;
}

int Roster::waiting() const {
  return static_cast<int>(std::ranges::count_if(jobs_, &LocalJob::wants_lease));
}

void Roster::add(std::shared_ptr<LocalJob> job, RunTimes run_times,
                 std::unique_ptr<HeldLease> lease) {
  Booking booking{.record = std::move(run_times)};
  if (job->wants_lease()) {
    booking.run_time = booking.record.estimate();
    booking.ticket = leases_.line().join(job->pool(), booking.run_time);
    if (!lease) lease = leases_.take(booking.ticket);
    if (lease) start(*job, booking, std::move(lease));
  }
  bookings_.emplace(job.get(), std::move(booking));
  jobs_.push_back(std::move(job));
}

void Roster::add_adopted(std::shared_ptr<LocalJob> job) {
  jobs_.push_back(std::move(job));
}

bool Roster::start_waiting_jobs() {
  for (auto& [job, booking] : bookings_) {
    if (!job->wants_lease()) {
      leases_.line().leave(booking.ticket);
    } else if (std::exchange(booking.started, std::nullopt)) {
      // Its GPUs failed their check.
      leases_.line().rejoin(booking.ticket, job->pool(), booking.run_time);
    }
  }
  bool started = false;
  const auto ready = leases_.line().ready(std::chrono::steady_clock::now());
  for (const auto& job : jobs_) {
    if (!job->wants_lease()) continue;
    Booking& booking = bookings_.at(job.get());
    if (!std::ranges::binary_search(ready, booking.ticket)) continue;
    if (auto lease = leases_.take(booking.ticket)) {
      start(*job, booking, std::move(lease));
      started = true;
    }
  }
  return started;
}

std::function<void()> Roster::remove(const std::shared_ptr<LocalJob>& job) {
  jobs_.erase(std::ranges::find(jobs_, job));
  const auto entry = bookings_.extract(job.get());
  if (!entry) return [] {};
  const Booking& booking = entry.mapped();
  leases_.line().leave(booking.ticket);
  if (!booking.started) return [] {};
  const auto run =
      std::chrono::ceil<Milliseconds>(std::chrono::steady_clock::now() - *booking.started);
  return [record = booking.record, run, result = job->ending().result] {
    const auto recorded = record.record(run, result);
    if (!recorded) log_warning("a job's run time is not recorded: {}", recorded.error().message);
  };
}

void Roster::start(LocalJob& job, Booking& booking, std::unique_ptr<HeldLease> lease) {
  const auto started = std::chrono::steady_clock::now();
  booking.started = started;
  leases_.line().leave(booking.ticket);
  if (booking.run_time) leases_.line().expect_end(lease->id, started + booking.run_time->usual);
  job.start(std::move(lease));
}

}  // namespace gpu_runner
