// For a node that must see a job wait before it can get room for it, as under Slurm. It reads the
// forge's queue, stands in line for each job of its pools, and fetches one when its room is there.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/forge/gitea/taken_tasks.hpp"
#include "daemon/forge/gitea/turns.hpp"
#include "protocol/gitea/queue.hpp"

namespace gpu_runner {

class QueuePoller final : public Poller {
 public:
  // `on_answer` is called whenever the forge has shown that it takes this runner's calls.
  QueuePoller(GiteaConnection& forge, TakenTasks& tasks, GiteaQueue listing,
              std::function<void()> on_answer);

  Task<GiteaResult<void>> look_for_tasks() override;
  Milliseconds rest() override;
  void start_afresh() override;
  void describe(SourceStatus& status) const override;

 private:
  using Clock = std::chrono::steady_clock;

  struct Waiting {
    ListedJob job;
    // Null for a job without labels, which needs no room until the node has read it.
    const Pool* pool = nullptr;
    PollTime first_seen;
    // How often in a row a fetch with its labels has brought nothing, and when first and last.
    int refusals = 0;
    PollTime first_refused_at;
    PollTime refused_at;

    // The forge lists it, but does not hand it to this runner. No room is asked for it for a while.
    [[nodiscard]] bool is_phantom() const;
    [[nodiscard]] bool comes_with(const Labels& declared) const;
  };

  Task<GiteaResult<void>> read_queue();
  [[nodiscard]] std::vector<const Waiting*> within_reach() const;
  // `served` has its room already.
  void stand_in_line(const Waiting* served = nullptr);
  Task<GiteaResult<bool>> take_one();
  Task<GiteaResult<void>> fetch(Labels labels, const Pool* pool, Reservation reservation);
  void note_answer(const Labels& declared, bool has_task);
  Task<GiteaResult<void>> declare(Labels labels);

  GiteaConnection& forge_;
  JobQueue& queue_;
  TakenTasks& tasks_;
  GiteaQueue listing_;
  std::function<void()> on_answer_;
  // Those of all pools.
  Labels offered_;
  std::optional<Labels> declared_;
  PollTime declared_at_;
  // Those that fit a pool, in the order in which the forge should hand them out.
  std::vector<Waiting> waiting_;
  PollTime read_at_;
  PollTime next_reading_;
  std::map<const Pool*, std::unique_ptr<PlaceInLine>> places_;
};

}  // namespace gpu_runner
