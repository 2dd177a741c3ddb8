// Asks Gitea for tasks, one pool at a time, as far as the node has room.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/forge/gitea/glance.hpp"
#include "daemon/forge/gitea/taken_tasks.hpp"

namespace gpu_runner {

// It alone calls Declare and FetchTask for a registration, so that each fetch is made under the
// labels that were declared for it.
class TaskPoller {
 public:
  // `on_answer` is called whenever the forge has shown that it takes this runner's calls.
  TaskPoller(GiteaConnection& forge, TakenTasks& tasks, std::function<void()> on_answer);

  // One round, and only one at a time.
  Task<GiteaResult<void>> look_for_tasks();
  // Forgets what the forge has been told and has said.
  void start_afresh();

 private:
  using Clock = std::chrono::steady_clock;
  using Labels = std::vector<std::string>;

  // The forge had no job for these labels.
  struct EmptyLook {
    Labels labels;
    std::int64_t version = 0;
    Clock::time_point expiry;
  };

  Task<GiteaResult<bool>> sweep();
  Task<GiteaResult<void>> serve_starved_pools();
  [[nodiscard]] bool is_starved(std::size_t position);
  [[nodiscard]] std::optional<Backlog> backlog() const;
  [[nodiscard]] std::optional<Labels> offer(std::size_t pool) const;
  [[nodiscard]] std::optional<std::int64_t> known_version(std::size_t pool,
                                                          const Labels& labels) const;
  Task<GiteaResult<void>> declare(const Labels& labels);
  Task<GiteaResult<bool>> ask(std::size_t position, const Labels& labels);
  Task<GiteaResult<bool>> fetch(std::size_t position, const Labels& labels,
                                Reservation& reservation);

  GiteaConnection& forge_;
  JobQueue& queue_;
  TakenTasks& tasks_;
  std::function<void()> on_answer_;
  std::optional<Labels> declared_;
  std::int64_t version_ = 0;
  // One of each for each pool.
  std::vector<EmptyLook> empty_looks_;
  std::vector<StarvationTimer> starvation_;
};

}  // namespace gpu_runner
