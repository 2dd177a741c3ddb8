// scheduler_simulation MACHINE SEED JOBS LARGEST: runs one workload under each policy, on a clock
// of its own, and prints the figures as JSON. LARGEST is the size of the largest jobs.
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "daemon/gpu/discovery/discover.hpp"
#include "support/text.hpp"
#include "tests/bench/simulation/policies.hpp"

namespace simulation {
namespace {

constexpr std::size_t saturating_backlog = 32;

double minutes(Duration duration) {
  return std::chrono::duration<double, std::ratio<60>>(duration).count();
}

struct Figures {
  double mean_wait = std::numeric_limits<double>::infinity();
  // The part of all GPU time, up to the last arrival.
  double leased = 0;
  // The longest that one job was the oldest of those that wait, over the longest run of any.
  double longest_at_front = 0;
};

// With a backlog, jobs arrive whenever fewer than that many wait, instead of at their own times.
class Run {
 public:
  Run(Policy& policy, const std::vector<Job>& jobs, std::size_t backlog = 0)
      : policy_(policy), jobs_(jobs), backlog_(backlog) {}

  Figures to_end() {
    while (next_ < jobs_.size() || !ends_.empty()) {
      advance();
      do {
        admit_arrivals();
      } while (start_jobs());
    }
    // Some job has no runner of its size.
    if (!waiting_.empty()) return {};
    const Duration longest_run = std::ranges::max(jobs_, {}, &Job::run).run;
    return {.mean_wait = minutes(waited_) / static_cast<double>(jobs_.size()),
            .leased = minutes(gpu_time_) / (minutes(last_arrival_) * node_gpus),
            .longest_at_front = minutes(longest_at_front_) / minutes(longest_run)};
  }

 private:
  void advance() {
    Duration time = ends_.empty() ? Duration::max() : ends_.begin()->first;
    if (backlog_ == 0 && next_ < jobs_.size()) time = std::min(time, jobs_[next_].arrival);
    if (time == Duration::max()) return;
    if (next_ < jobs_.size()) gpu_time_ += (time - now_) * busy_gpus_;
    now_ = time;
    while (!ends_.empty() && ends_.begin()->first == now_) {
      const std::size_t id = ends_.extract(ends_.begin()).mapped();
      busy_gpus_ -= jobs_[id].gpus;
      policy_.end(id, jobs_[id]);
    }
  }

  void admit_arrivals() {
    for (; next_ < jobs_.size(); ++next_) {
      if (backlog_ > 0 ? waiting_.size() >= backlog_ : jobs_[next_].arrival > now_) return;
      if (waiting_.empty()) at_front_since_ = now_;
      waiting_[next_] = now_;
      last_arrival_ = now_;
      policy_.arrive(next_, jobs_[next_]);
    }
  }

  bool start_jobs() {
    const auto started = policy_.start(now_);
    for (const std::size_t id : started) {
      if (id == waiting_.begin()->first) {
        longest_at_front_ = std::max(longest_at_front_, now_ - at_front_since_);
        at_front_since_ = now_;
      }
      waited_ += now_ - waiting_.extract(id).mapped();
      busy_gpus_ += jobs_[id].gpus;
      ends_.emplace(now_ + jobs_[id].run, id);
    }
    return !started.empty();
  }

  Policy& policy_;
  const std::vector<Job>& jobs_;
  std::size_t backlog_;
  std::size_t next_ = 0;
  std::map<std::size_t, Duration> waiting_;
  std::multimap<Duration, std::size_t> ends_;
  int busy_gpus_ = 0;
  Duration now_{};
  Duration last_arrival_{};
  Duration waited_{};
  Duration gpu_time_{};
  Duration at_front_since_{};
  Duration longest_at_front_{};
};

// Every way to divide the node into runners of 1, 2, 4 and 8 GPUs.
std::vector<std::vector<int>> all_splits() {
  std::vector<std::vector<int>> splits{{node_gpus}};
  for (int fours = 0; fours * 4 <= node_gpus; ++fours) {
    for (int twos = 0; (fours * 4) + (twos * 2) <= node_gpus; ++twos) {
      auto& split = splits.emplace_back(fours, 4);
      split.insert(split.end(), twos, 2);
      split.insert(split.end(), node_gpus - (fours * 4) - (twos * 2), 1);
    }
  }
  return splits;
}

std::pair<double, std::string> best_fixed_split(const std::vector<Job>& jobs, Fit fit) {
  std::set<std::pair<double, std::string>> waits;
  for (const auto& split : all_splits()) {
    waits.emplace(Run(*make_fixed_split(split, fit), jobs).to_end().mean_wait,
                  fmt::format("{}", fmt::join(split, "+")));
  }
  return *waits.begin();
}

void report(const gpu_runner::Machine& machine, unsigned seed, std::size_t count, int largest) {
  const auto jobs = make_workload(seed, count, largest, 0.7);
  const auto [split_wait, split] = best_fixed_split(jobs, Fit::by_label);
  const Figures usual = Run(*make_node(machine), jobs).to_end();
  const Figures saturated = Run(*make_node(machine), jobs, saturating_backlog).to_end();
  const Figures greedy = Run(*make_greedy(), make_workload(seed, count, largest, 0.95)).to_end();
  fmt::print(R"({{"load": {}, "wait": {}, "best_split": "{}", "best_split_wait": {}, )",
             usual.leased, usual.mean_wait, split, split_wait);
  fmt::print(R"("overflow_wait": {}, )", best_fixed_split(jobs, Fit::overflow).first);
  fmt::print(R"("leased_when_saturated": {}, "at_front": {}, "at_front_without_draining": {}}})",
             saturated.leased, std::max(usual.longest_at_front, saturated.longest_at_front),
             greedy.longest_at_front);
}

}  // namespace
}  // namespace simulation

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto number = [&](std::size_t at) {
    return static_cast<int>(gpu_runner::parse_integer(words[at]).value_or(0));
  };
  if (words.size() != 4 || number(2) < 1 || number(3) < 1) {
    fmt::print(stderr, "usage: scheduler_simulation MACHINE SEED JOBS LARGEST\n");
    return 2;
  }
  const auto machine = gpu_runner::discover_machine(words[0], {});
  if (!machine || machine->gpus.size() != simulation::node_gpus) {
    fmt::print(stderr, "{} does not describe a machine of eight GPUs\n", words[0]);
    return 2;
  }
  simulation::report(*machine, number(1), number(2), number(3));
  return 0;
}
