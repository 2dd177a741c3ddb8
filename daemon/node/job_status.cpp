#include "daemon/node/job_status.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "daemon/node/history/measurement.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t most_holders = 16;

struct Wait {
  std::string_view lacks;
  std::string need;
  std::vector<std::string> holders;
  std::optional<SchedulerTime> start;
  // What stands before the holders.
  std::string_view link = ", held by";
};

Wait wait_for_lack(Lack lack, const Pool& pool) {
  switch (lack) {
    case Lack::gpus:
      return {"gpus", counted(pool.gpus, "GPU")};
    case Lack::cpus:
      return {"cpus", "CPUs"};
    case Lack::memory:
      return {"memory", "memory"};
    case Lack::cpu_jobs:
      return {"cpu_jobs", "one of the places for jobs without GPUs (node.cpu_jobs)"};
    case Lack::node:
      return {"node", "the node, which runs one job at a time"};
    case Lack::service:
      return {"service", "GPUs that are drained, out of service or in use outside the runner"};
    case Lack::nothing:
      break;
  }
  return {"turn", "its turn, as the free room is kept for a job ahead of it"};
}

class WaitFinder {
 public:
  WaitFinder(const ActiveJobs& active, const WaitingLine& line)
      : active_(active), line_(line), order_(line.order()), starts_(line.forecast(now_)) {
    for (const auto& job : active.jobs()) {
      if (job->slot() != nullptr) running_.push_back(job.get());
      if (job->wants_room()) by_ticket_[active.ticket_of(*job)] = job.get();
    }
    for (const auto ticket : order_) {
      in_order_.insert(ticket);
    }
  }

  // Null for a job that does not wait.
  Value describe(const LocalJob& job) {
    if (job.state() == NodeJob::State::running && !job.waits_for_gpus()) return {};
    Wait wait = find(job);
    wait.holders.resize(std::min(wait.holders.size(), most_holders));
    std::string text = "Waits for " + wait.need;
    if (!wait.holders.empty()) {
      text += fmt::format("{} {} {}", wait.link, wait.holders.size() > 1 ? "jobs" : "job",
                          join(wait.holders, ", "));
    }
    Value seconds;
    if (wait.start) {
      const auto time = std::chrono::ceil<std::chrono::seconds>(*wait.start - now_);
      seconds = time.count();
      text += time.count() > 0 ? "; likely for another " + describe_duration(time) : "";
    } else if (!wait.holders.empty()) {
      text += "; earlier runs do not tell for how long";
    }
    return Object{{"lacks", wait.lacks},
                  {"holders", wait.holders},
                  {"starts_in_seconds", seconds},
                  {"text", text + "."}};
  }

 private:
  Wait find(const LocalJob& job) {
    const Pool& pool = job.wanted_pool();
    if (job.waits_for_gpus()) return wait_for_lease(job);
    if (job.phase() == NodeJob::Phase::pulling_images) return {"images", "its images"};
    if (!job.wants_room()) return {"checks", "the checks before its start"};
    const auto ticket = active_.ticket_of(job);
    Wait wait = in_order_.contains(ticket) || !line_.has(ticket) ? wait_for_room(pool, ticket)
                                                                 : wait_for_share(job.share());
    if (const auto start = starts_.find(ticket); start != starts_.end()) wait.start = start->second;
    return wait;
  }

  [[nodiscard]] std::vector<std::string> running(
      const std::function<bool(const LocalJob&)>& counts) const {
    std::vector<std::string> ids;
    for (const LocalJob* job : running_) {
      if (counts(*job)) ids.push_back(job->id());
    }
    return ids;
  }

  [[nodiscard]] Wait wait_for_lease(const LocalJob& job) const {
    const Scheduler& scheduler = line_.scheduler();
    const GpuKind* kind = scheduler.kind_of(job.slot()->id);
    const bool is_served = scheduler.can_serve(job.pool());
    Wait wait = wait_for_lack(is_served ? Lack::gpus : Lack::service, job.pool());
    if (!is_served) return wait;
    wait.holders = running([&](const LocalJob& other) {
      return &other != &job && other.holds_gpus() && scheduler.kind_of(other.slot()->id) == kind;
    });
    wait.start = line_.forecast_lease(job.slot()->id, now_);
    return wait;
  }

  [[nodiscard]] Wait wait_for_share(const Share& share) const {
    return {"max_gpus", fmt::format("its share to have room under max_gpus = {}", share.max_gpus),
            running([&](const LocalJob& other) {
              return other.share().name == share.name && other.pool().gpus > 0;
            })};
  }

  [[nodiscard]] Wait wait_for_room(const Pool& pool, WaitingLine::Ticket ticket) const {
    const Scheduler& scheduler = line_.scheduler();
    const Lack lack = scheduler.lack_of(pool, line_.load_of(ticket));
    Wait wait = wait_for_lack(lack, pool);
    if (lack == Lack::nothing) {
      wait.holders = first_ahead_of(pool, ticket);
      wait.link = ":";
    } else {
      if (lack == Lack::gpus && line_.has_jobs_on_demand()) wait.link = ", held or awaited by";
      wait.holders = running(
          [&](const LocalJob& other) { return scheduler.holds(other.slot()->id, lack, pool); });
    }
    return wait;
  }

  // Empty if that one still waits on its forge.
  [[nodiscard]] std::vector<std::string> first_ahead_of(const Pool& pool,
                                                        WaitingLine::Ticket ticket) const {
    const auto ahead = std::ranges::find_if(order_, [&](WaitingLine::Ticket each) {
      return each == ticket || line_.scheduler().hinders(pool, line_.pool_of(each));
    });
    if (ahead == order_.end() || *ahead == ticket || !by_ticket_.contains(*ahead)) return {};
    return {by_ticket_.at(*ahead)->id()};
  }

  const ActiveJobs& active_;
  const WaitingLine& line_;
  SchedulerTime now_ = std::chrono::steady_clock::now();
  std::vector<WaitingLine::Ticket> order_;
  std::set<WaitingLine::Ticket> in_order_;
  std::map<WaitingLine::Ticket, SchedulerTime> starts_;
  std::vector<const LocalJob*> running_;
  std::map<WaitingLine::Ticket, const LocalJob*> by_ticket_;
};

Value describe_phase(const NodeJob& job) {
  constexpr std::array names{"preparing", "waiting_for_gpus", "on_gpus", "pulling_images"};
  const bool has_phase =
      job.state() == NodeJob::State::running || job.phase() == NodeJob::Phase::pulling_images;
  if (!has_phase || job.pool().gpus == 0) return {};
  return names[static_cast<std::size_t>(job.phase())];
}

Object describe_job(const LocalJob& job) {
  constexpr std::size_t longest_name = 200;
  const history::Facts& facts = job.facts();
  const auto age = std::max(now() - facts.queued(), std::chrono::microseconds(0));
  Object described{{"id", job.id()},
                   {"name", utf8_prefix(job.name(), longest_name)},
                   {"state", job.state() == NodeJob::State::waiting ? "waiting" : "running"},
                   {"phase", describe_phase(job)},
                   {"pool", job.pool().name},
                   {"gpus", texts_of(job.gpus(), &Gpu::pci)}};
  described.merge(history::describe_origin(facts));
  described.merge(
      {{"age_seconds", history::to_seconds(age)}, {"debug_session", job.has_debug_session()}});
  return described;
}

}  // namespace

Array describe_jobs(const ActiveJobs& active, const WaitingLine& line) {
  WaitFinder waits(active, line);
  Array jobs;
  for (const auto& job : active.jobs()) {
    if (job->state() == NodeJob::State::ended) continue;
    Object described = describe_job(*job);
    described.set("wait", waits.describe(*job));
    jobs.emplace_back(std::move(described));
  }
  return jobs;
}

Array describe_shares(const ActiveJobs& active, const WaitingLine& line) {
  struct Sums {
    const Share* share = nullptr;
    int gpus = 0;
    int waiting = 0;
  };
  std::map<std::string_view, Sums> by_name;
  for (const auto& job : active.jobs()) {
    if (job->state() == NodeJob::State::ended || job->share().name.empty()) continue;
    Sums& sums = by_name[job->share().name];
    sums.share = &job->share();
    sums.gpus += static_cast<int>(job->gpus().size());
    sums.waiting += job->state() == NodeJob::State::waiting || job->waits_for_gpus() ? 1 : 0;
  }
  Array shares;
  for (const auto& [name, sums] : by_name) {
    const Share& share = *sums.share;
    shares.emplace_back(
        Object{{"name", name},
               {"weight", share.weight},
               {"max_gpus", share.max_gpus > 0 ? Value(share.max_gpus) : Value()},
               {"gpus", sums.gpus},
               {"waiting_jobs", sums.waiting},
               {"recent_gpu_hours", line.ledger().lead_of(share) * share.weight / 3600}});
  }
  return shares;
}

}  // namespace gpu_runner
