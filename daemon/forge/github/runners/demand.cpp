#include "daemon/forge/github/runners/demand.hpp"

#include <algorithm>

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// The message that a job has ended may be left out of a long list.
constexpr auto time_for_news = 10s;

}  // namespace

void Demand::runner_started(const std::string& name) {
  runners_[name] = {};
}

void Demand::runner_took_job(const std::string& name) {
  if (const auto found = runners_.find(name); found != runners_.end()) found->second.has_job = true;
}

void Demand::runner_ended(const std::string& name, Time now) {
  if (const auto found = runners_.find(name); found != runners_.end()) {
    found->second.counted_until = found->second.has_job ? now + time_for_news : now;
  }
  std::erase_if(runners_, [&](const auto& runner) { return runner.second.counted_until <= now; });
}

void Demand::job_finished(const std::string& runner) {
  const auto found = runners_.find(runner);
  if (found != runners_.end() && found->second.has_job) runners_.erase(found);
}

int Demand::shortfall(Time now) const {
  return std::max(0, std::min(statistics_.assigned - served(now), waiting() - without_job()));
}

int Demand::surplus() const {
  return std::max(0, without_job() - waiting());
}

int Demand::served(Time now) const {
  return static_cast<int>(std::ranges::count_if(
      runners_, [&](const auto& runner) { return runner.second.counted_until > now; }));
}

int Demand::capacity(bool fits, Time now) const {
  const Milliseconds glance = std::clamp<Milliseconds>(glance_interval_ / 6, 1s, 10s);
  const bool glancing = (now - start_) % (glance_interval_ + glance) >= glance_interval_;
  // A job that was lost on its way counts as running until it times out, and must not block the
  // set.
  const int counted = std::max(served(now), statistics_.running);
  return counted + (fits || glancing || shortfall(now) > 0 ? 1 : 0);
}

int Demand::without_job() const {
  return static_cast<int>(
      std::ranges::count_if(runners_, [](const auto& runner) { return !runner.second.has_job; }));
}

int Demand::waiting() const {
  return std::max(0, statistics_.assigned - statistics_.running);
}

}  // namespace gpu_runner
