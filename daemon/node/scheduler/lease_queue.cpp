#include "daemon/node/scheduler/lease_queue.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace gpu_runner {
namespace {

// How much earlier or later than in its history a job may come to its GPUs, and leave them.
constexpr double usual_error = 0.3;
// A job is overdue once others have had this many leases for each GPU while it waited.
constexpr int most_leases_ahead = 6;

struct Booking {
  int gpus = 0;
  SchedulerTime start;
  SchedulerTime end;
};

class Calendar {
 public:
  explicit Calendar(int gpus) : gpus_(gpus) {}

  void add(const Booking& booking) { booked_.push_back(booking); }

  [[nodiscard]] bool fits(const Booking& wanted) const {
    const auto fits_at = [&](SchedulerTime time) {
      int gpus = wanted.gpus;
      for (const Booking& each : booked_) {
        if (each.start <= time && time < each.end) gpus += each.gpus;
      }
      return gpus <= gpus_;
    };
    return fits_at(wanted.start) && std::ranges::all_of(booked_, [&](const Booking& each) {
             return each.start <= wanted.start || each.start >= wanted.end || fits_at(each.start);
           });
  }

  void add_where_it_fits(Booking wanted) {
    std::vector<SchedulerTime> starts;
    for (const Booking& each : booked_) {
      if (each.end > wanted.start) starts.push_back(each.end);
    }
    std::ranges::sort(starts);
    for (const SchedulerTime start : starts) {
      if (fits(wanted)) break;
      wanted = {wanted.gpus, start, start + (wanted.end - wanted.start)};
    }
    add(wanted);
  }

 private:
  int gpus_;
  std::vector<Booking> booked_;
};

int count_all(const GpusOfKind& gpus) {
  int all = gpus.free;
  for (const HeldGpus& held : gpus.others) {
    all += held.gpus;
  }
  for (const OnDemandJob& job : gpus.jobs) {
    if (job.is_leased) all += job.gpus;
  }
  return all;
}

// One walk down the jobs that wait. One that cannot go on books its GPUs for when they should be
// free, and a later one goes ahead only if it leaves that booking alone.
//
// No job starves. Each becomes overdue, and then comes before all that are not, and is no longer
// passed by looks.
class Round {
 public:
  Round(const GpusOfKind& gpus, SchedulerTime now)
      : gpus_(gpus),
        now_(now),
        all_(count_all(gpus)),
        free_(gpus.free),
        error_(gpus.crowded ? 0 : usual_error),
        calendar_(all_) {}

  std::vector<std::uint64_t> choose() {
    book_leases();
    std::vector<const OnDemandJob*> waiting;
    for (const OnDemandJob& job : gpus_.jobs) {
      if (job.waits() && job.gpus <= all_) waiting.push_back(&job);
    }
    for (const OnDemandJob* job : waiting) {
      highest_standing_ = std::max(highest_standing_, job->standing);
    }
    std::ranges::sort(waiting, {}, [&](const OnDemandJob* job) {
      // Small leases fill the gaps that large ones leave, and not the other way round.
      const int size = gpus_.crowded && !is_urgent(*job) ? -job->gpus : 0;
      return std::tuple(!is_overdue(*job), !is_overdue(*job) && !job->demand.is_look,
                        !is_urgent(*job), !is_far_behind(*job), size, job->waits_since, job->slot);
    });
    std::vector<std::uint64_t> chosen;
    bool looks_ahead = !gpus_.crowded;
    for (const OnDemandJob* job : waiting) {
      if (!is_urgent(*job) && std::exchange(looks_ahead, false)) book_running_steps();
      const bool goes_on =
          job->demand.wait == GpuWait::outlook ? has_good_outlook(*job) : gets_gpus(*job);
      if (goes_on) chosen.push_back(job->slot);
    }
    return chosen;
  }

 private:
  [[nodiscard]] bool is_overdue(const OnDemandJob& job) const {
    return job.passed_over >= most_leases_ahead * all_;
  }

  // Admission evens out small differences between shares, at no cost in GPU time.
  [[nodiscard]] bool is_far_behind(const OnDemandJob& job) const {
    return !is_overdue(job) && job.standing < highest_standing_ / 2;
  }

  // A sweep always has a job that waits inside a step, and must not shut another share out by that.
  [[nodiscard]] bool is_urgent(const OnDemandJob& job) const {
    return job.demand.wait == GpuWait::inside_step || job.demand.is_look || is_overdue(job) ||
           (is_far_behind(job) && !job.share_has_gpus);
  }

  static SchedulerTime::duration scaled(SchedulerTime::duration time, double factor) {
    return std::chrono::ceil<SchedulerTime::duration>(time * factor);
  }

  [[nodiscard]] Booking booking_for(int gpus, SchedulerTime from, const TimeSpan& lease) const {
    const SchedulerTime latest = std::max(now_, from + scaled(lease.start, 1 + error_));
    return {gpus, std::max(now_, from + scaled(lease.start, 1 - error_)),
            latest + scaled(lease.length(), 1 + error_) + Milliseconds(1)};
  }

  // A lease without history should last as long again, and one that is late a little longer.
  void book_leases() {
    const SchedulerTime at_once = now_ + Milliseconds(1);
    for (const HeldGpus& held : gpus_.others) {
      calendar_.add({held.gpus, now_, std::max(held.end, at_once)});
    }
    for (const OnDemandJob& job : gpus_.jobs) {
      if (!job.is_leased) continue;
      const auto& length = job.demand.holds_for;
      const SchedulerTime end = at_once + scaled(now_ - job.told, length ? error_ / 3 : 1);
      calendar_.add(
          {job.gpus, now_, length ? std::max(end, job.told + scaled(*length, 1 + error_)) : end});
    }
  }

  // A step that has taken twice as long to prepare may not need its GPUs at all this time.
  void book_running_steps() {
    for (const OnDemandJob& job : gpus_.jobs) {
      // Its booking would move with the clock, and could stand in its own way for good.
      if (job.waits()) continue;
      for (const TimeSpan& lease : job.demand.later) {
        if (now_ < job.told + 2 * lease.start)
          calendar_.add(booking_for(job.gpus, job.told, lease));
      }
    }
  }

  bool has_good_outlook(const OnDemandJob& job) {
    if (gpus_.crowded || job.demand.later.empty()) return true;
    const Booking wanted = booking_for(job.gpus, now_, job.demand.later.front());
    const bool goes_on = is_overdue(job) || calendar_.fits(wanted);
    calendar_.add_where_it_fits(wanted);
    return goes_on;
  }

  bool gets_gpus(const OnDemandJob& job) {
    const Milliseconds length = job.demand.holds_for.value_or(std::chrono::days(1));
    const Booking wanted = booking_for(job.gpus, now_, {{}, length});
    const bool slips_in = job.demand.is_look && !has_overdue_booking_;
    if (job.gpus <= free_ && (slips_in || calendar_.fits(wanted))) {
      free_ -= job.gpus;
      calendar_.add(wanted);
      return true;
    }
    // A crowded node empties GPUs for one job at a time, and for a look only if it must: that gets
    // its turn whenever they are emptied for another.
    const bool books =
        !gpus_.crowded || (!has_booking_ && (!job.demand.is_look || is_overdue(job)));
    if (books) calendar_.add_where_it_fits(wanted);
    has_booking_ = has_booking_ || books;
    has_overdue_booking_ = has_overdue_booking_ || is_overdue(job);
    return false;
  }

  const GpusOfKind& gpus_;
  SchedulerTime now_;
  int all_;
  int free_;
  double error_;
  Calendar calendar_;
  double highest_standing_ = 0;
  bool has_booking_ = false;
  bool has_overdue_booking_ = false;
};

}  // namespace

std::vector<std::uint64_t> choose_jobs_to_go_on(const GpusOfKind& gpus, SchedulerTime now) {
  return Round(gpus, now).choose();
}

std::optional<SchedulerTime> expect_lease(const GpusOfKind& gpus, std::uint64_t slot,
                                          SchedulerTime now) {
  constexpr SchedulerTime unknown = SchedulerTime::max();
  // For each GPU.
  std::vector<SchedulerTime> free_at(gpus.free, now);
  const auto add = [&](int count, SchedulerTime end) {
    free_at.insert(free_at.end(), count, end > now ? end : unknown);
  };
  for (const HeldGpus& held : gpus.others) {
    add(held.gpus, held.end);
  }
  std::vector<const OnDemandJob*> waiting;
  for (const OnDemandJob& job : gpus.jobs) {
    if (job.is_leased)
      add(job.gpus, job.demand.holds_for ? job.told + *job.demand.holds_for : unknown);
    if (job.waits() && job.gpus <= count_all(gpus)) waiting.push_back(&job);
  }
  std::ranges::sort(waiting, {}, &OnDemandJob::waits_since);
  for (const OnDemandJob* job : waiting) {
    std::ranges::sort(free_at);
    const SchedulerTime start = free_at[job->gpus - 1];
    if (start == unknown) break;
    if (job->slot == slot) return start;
    const auto& length = job->demand.holds_for;
    std::fill_n(free_at.begin(), job->gpus, length ? start + *length : unknown);
  }
  return std::nullopt;
}

}  // namespace gpu_runner
