// Asks Gitea for the jobs that the node can start, without seeing its queue.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/forge/gitea/taken_tasks.hpp"
#include "daemon/forge/gitea/turns.hpp"
#include "protocol/http/backoff.hpp"

namespace gpu_runner {

class TaskPoller final : public Poller {
 public:
  // `on_answer` is called whenever the forge has shown that it takes this runner's calls.
  TaskPoller(GiteaConnection& forge, TakenTasks& tasks, std::function<void()> on_answer);

  Task<GiteaResult<void>> look_for_tasks() override;
  Milliseconds rest() override;
  void start_afresh() override;

 private:
  using Clock = std::chrono::steady_clock;

  // The forge had no job for some labels.
  struct EmptyLook {
    std::int64_t version = 0;
    PollTime expiry;
  };

  struct PoolTurn {
    StarvationTimer starvation;
    // Since when it has had room, and yet has not been asked for with all its labels.
    std::optional<PollTime> beaten_since;
  };

  Task<GiteaResult<bool>> sweep();
  [[nodiscard]] std::vector<std::size_t> sweep_order() const;
  [[nodiscard]] std::vector<Labels> offers(std::size_t position, bool others_have_asked) const;
  Task<GiteaResult<void>> serve_starved_pools();
  void watch_pools();
  [[nodiscard]] bool may_fetch() const;
  [[nodiscard]] bool has_room(std::size_t position) const;
  [[nodiscard]] bool lacks_usual_pool() const;
  [[nodiscard]] CallTurn::Rank rank() const;
  [[nodiscard]] std::optional<std::int64_t> known_version(const Labels& labels) const;
  void note_version(std::int64_t version);
  void note_empty_look(const Labels& labels);
  Task<GiteaResult<void>> declare(const Labels& labels);
  Task<GiteaResult<bool>> ask(std::size_t position, const Labels& labels);
  Task<GiteaResult<bool>> fetch(std::size_t position, const Labels& labels, CallTurn::Rank turn,
                                Reservation& reservation);
  Task<> follow_call(std::shared_ptr<const TaskRun> call);

  GiteaConnection& forge_;
  JobQueue& queue_;
  TakenTasks& tasks_;
  std::function<void()> on_answer_;
  std::optional<Labels> declared_;
  bool expands_calls_ = false;
  std::int64_t version_ = 0;
  // When every other node will have asked since the version changed. Nothing after the next sweep.
  std::optional<PollTime> others_asked_at_;
  std::map<Labels, EmptyLook> empty_looks_;
  // One for each pool.
  std::vector<PoolTurn> turns_;
  CallTurn calls_;
  Backoff spread_;
};

}  // namespace gpu_runner
