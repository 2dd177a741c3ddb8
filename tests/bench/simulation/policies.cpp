#include "tests/bench/simulation/policies.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "daemon/node/scheduler/waiting_line.hpp"

namespace simulation {
namespace {

using gpu_runner::WaitingLine;

class SharedNode final : public Policy {
 public:
  explicit SharedNode(const gpu_runner::Machine& machine)
      : line_(gpu_runner::Scheduler(machine, 0)) {}

  void arrive(std::size_t id, const Job& job) override {
    pools_[job.gpus].gpus = job.gpus;
    waiting_[line_.join(pools_[job.gpus], histories_[job.name].estimate())] = id;
  }

  std::vector<std::size_t> start(Duration now) override {
    const WaitingLine::Time time(now);
    std::vector<std::size_t> started;
    for (const auto ticket : line_.ready(time)) {
      auto allocation = line_.acquire(ticket, time);
      if (!allocation) continue;
      line_.leave(ticket);
      started.push_back(waiting_.extract(ticket).mapped());
      allocations_[started.back()] = std::move(*allocation);
    }
    return started;
  }

  void end(std::size_t id, const Job& job) override {
    line_.release(allocations_.extract(id).mapped());
    auto& history = histories_[job.name];
    if (!job.fails || history.is_outlasted_by(job.run)) history.add(job.run);
  }

 private:
  WaitingLine line_;
  std::map<int, gpu_runner::Pool> pools_;
  std::map<std::size_t, gpu_runner::RunHistory> histories_;
  std::map<WaitingLine::Ticket, std::size_t> waiting_;
  std::map<std::size_t, gpu_runner::Allocation> allocations_;
};

// Starts the oldest job for which take() succeeds, again and again.
class FirstFit : public Policy {
 public:
  void arrive(std::size_t id, const Job& job) override { waiting_[job.gpus].push_back(id); }

  std::vector<std::size_t> start(Duration /*now*/) override {
    std::vector<std::size_t> started;
    for (;;) {
      std::map<std::size_t, int> oldest;
      for (const auto& [gpus, ids] : waiting_) {
        if (!ids.empty()) oldest[ids.front()] = gpus;
      }
      const auto next = std::ranges::find_if(
          oldest, [&](const auto& job) { return take(job.first, job.second); });
      if (next == oldest.end()) return started;
      started.push_back(next->first);
      waiting_[next->second].pop_front();
    }
  }

 private:
  virtual bool take(std::size_t id, int gpus) = 0;

  std::map<int, std::deque<std::size_t>> waiting_;
};

class FixedSplit final : public FirstFit {
 public:
  FixedSplit(const std::vector<int>& runners, Fit fit)
      : sizes_(runners.begin(), runners.end()), idle_(sizes_), fit_(fit) {}

  void end(std::size_t id, const Job& /*job*/) override {
    idle_.insert(busy_.extract(id).mapped());
  }

 private:
  bool take(std::size_t id, int gpus) override {
    const auto size = sizes_.lower_bound(gpus);
    if (size == sizes_.end()) return false;
    const auto runner = fit_ == Fit::by_label ? idle_.find(*size) : idle_.lower_bound(gpus);
    if (runner == idle_.end()) return false;
    busy_[id] = idle_.extract(runner).value();
    return true;
  }

  std::multiset<int> sizes_;
  std::multiset<int> idle_;
  std::map<std::size_t, int> busy_;
  Fit fit_;
};

class Greedy final : public FirstFit {
 public:
  void end(std::size_t /*id*/, const Job& job) override { free_ += job.gpus; }

 private:
  bool take(std::size_t /*id*/, int gpus) override {
    if (gpus > free_) return false;
    free_ -= gpus;
    return true;
  }

  int free_ = node_gpus;
};

}  // namespace

std::unique_ptr<Policy> make_node(const gpu_runner::Machine& machine) {
  return std::make_unique<SharedNode>(machine);
}

std::unique_ptr<Policy> make_fixed_split(const std::vector<int>& runners, Fit fit) {
  return std::make_unique<FixedSplit>(runners, fit);
}

std::unique_ptr<Policy> make_greedy() {
  return std::make_unique<Greedy>();
}

}  // namespace simulation
