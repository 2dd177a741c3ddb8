// One job on this node, from its folder's creation to the hand-over of its GPUs.
#pragma once

#include "agent/contract/launch.hpp"
#include "agent/supervisor/cgroup/job_cgroup.hpp"
#include "agent/supervisor/cgroup/usage.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/node/allocator.hpp"
#include "daemon/node/closing/closing.hpp"
#include "daemon/node/closing/verdict.hpp"
#include "daemon/node/earlier_jobs.hpp"
#include "daemon/node/history/facts.hpp"
#include "daemon/node/lease_keeper.hpp"
#include "daemon/node/second_try.hpp"
#include "daemon/node/supervisor_link.hpp"
#include "protocol/async/task.hpp"

namespace gpu_runner {

struct AgentExit {
  // As wait_for_child() gives it. Only the agent's parent learns it.
  std::optional<int> status;
  // The memory is that of the largest process.
  JobUsage usage;
};

class LocalJob final : public NodeJob {
 public:
  // It starts only when they are ready. While they are being checked it may have room; while they
  // are being pulled it has none, and no place in the line.
  enum class Images { checking, pulling, ready };

  // Locks the folder, and writes the record, the receipt and, if there is none, the empty journal.
  [[nodiscard]] static Result<std::shared_ptr<LocalJob>> create(JobFolder folder, AgentSpec spec,
                                                                const Pool& pool,
                                                                health::HealthPoller& poller,
                                                                PreforkedAgent& preforked);
  // `room` is empty for a job from before the machine's last start.
  [[nodiscard]] static std::shared_ptr<LocalJob> adopt(Orphan orphan, const Pool& pool, Room room,
                                                       health::HealthPoller& poller);
  LocalJob(JobFolder folder, Fd lock, JobRecord record, const Pool& pool,
           health::HealthPoller& poller);

  const std::string& id() const override { return id_; }
  const std::string& name() const override { return record_.name; }
  const Pool& pool() const override { return pool_; }
  State state() const override { return state_; }
  Phase phase() const override;
  fs::path journal() const override { return folder_.journal(); }
  const JobEnded& ending() const override { return ending_; }
  const std::vector<Gpu>& gpus() const override;
  Notifier& changed() override { return changed_; }
  void stop(StopReason reason) override;
  bool has_job_arrived() const override { return supervisor_.has_job_arrived(); }
  std::optional<Value> take_hook_context() override { return supervisor_.take_hook_context(); }

  // For JobQueue::admit() and name_job().
  void rename(const Job& job);
  void admit(const Result<Admission>& admission) const;

  // It fails without a start.
  void refuse(const Error& reason);

  [[nodiscard]] const history::Facts& facts() const { return facts_; }
  [[nodiscard]] const Share& share() const { return share_; }
  void set_share(Share share) { share_ = std::move(share); }

  // For a pool with retry_on_gpu_fault. An error says why this job cannot have a second try.
  void allow_second_try(Result<Submission> submission) { submission_ = std::move(submission); }
  // Set if run_to_end() has ended only the first try. Then call this, and await that again.
  [[nodiscard]] const Submission* awaited_second_try() const {
    return is_between_tries_ && submission_ ? &submission_->value() : nullptr;
  }
  void prepare_second_try(AgentSpec spec, PreforkedAgent& preforked);
  // What it waits and starts with, which for a second try is a copy of pool().
  [[nodiscard]] const Pool& wanted_pool() const { return second_pool_ ? *second_pool_ : pool_; }

  [[nodiscard]] const JobFolder& folder() const { return folder_; }
  [[nodiscard]] const JobCgroup& cgroup() const { return cgroup_; }
  [[nodiscard]] bool has_started() const { return record_.start || exit_; }
  [[nodiscard]] bool wants_room() const {
    return is_wanted() && !slot_ && images_ != Images::pulling;
  }
  // A job with GPUs starts once they have passed their check. If they fail it, the room is given
  // back and the job waits again.
  void start(Room room);

  // These are for the time before run_to_end().
  [[nodiscard]] Images images() const { return images_; }
  void set_images(Images images);
  [[nodiscard]] const AgentSpec& spec() const { return spec_; }
  [[nodiscard]] bool is_stopped() const { return stop_reason_.has_value(); }

  // Null until it has room.
  [[nodiscard]] const Slot* slot() const { return slot_.get(); }
  [[nodiscard]] bool holds_gpus() const { return lease_ || (keeper_ && keeper_->is_busy()); }
  // Gives what it has now, without the page cache; 0 unless it runs in a pool with GPUs.
  std::uint64_t measure_memory();

  // For GPUs on demand. The keeper is null without, and before the job's start.
  [[nodiscard]] LeaseKeeper* keeper() const { return keeper_.get(); }
  [[nodiscard]] bool waits_for_gpus() const { return keeper_ && keeper_->waits(); }
  [[nodiscard]] bool wants_turn() const {
    return has_processes_ && keeper_ && keeper_->wants_turn();
  }
  [[nodiscard]] Milliseconds waited_for_gpus() const {
    return keeper_ ? keeper_->waited() : Milliseconds(0);
  }
  // For a job whose turn has not come. One that is being stopped goes on without GPUs, so that its
  // last steps run. One that would wait for a repair is stopped, with the verdict runner.
  [[nodiscard]] bool goes_on_waiting();

  // It fails, with the verdict out_of_memory.
  void stop_for_memory(std::uint64_t shared_bytes);

  // Tells its debug session, if it has one, whose fault a failure seems to be.
  void advise_debug_session() const;
  [[nodiscard]] bool has_debug_session() const { return supervisor_.has_debug_session(); }
  // Whether that session would give way to a job that waits.
  [[nodiscard]] bool would_park() const { return supervisor_.would_park(); }

  // Follows the job until it has ended and its room is given back, which is later if its GPUs are
  // slow to come clean. If it never starts, it is closed through `closings`.
  Task<> run_to_end(BlockingQueue& closings);

 private:
  [[nodiscard]] bool is_wanted() const {
    return state_ == State::waiting && !stop_reason_ && agent_ && !is_between_tries_;
  }
  // Unlike stop(), this leaves the job its second try.
  void halt(StopReason reason);
  Task<> wait_for_fit_gpus();
  // Holds the error back while the job may wait for a repair.
  [[nodiscard]] Result<> outwait_repair(Result<> in_service);
  void give_back_room();
  void begin();
  [[nodiscard]] Result<> launch();
  void keep_time(const JobStart& start);
  [[nodiscard]] health::Clock::time_point time_limit() const;
  [[nodiscard]] bool is_stuck() const;
  [[nodiscard]] std::vector<Gpu> candidates() const;
  [[nodiscard]] std::vector<health::GpuRecord> gpu_records(
      std::vector<health::GpuRecord> present) const;
  Task<> stop_if_a_gpu_dies();
  // The job's processes will have been killed by then.
  void expect_death(health::Clock::time_point killed);
  Task<> listen_to_supervisor();
  [[nodiscard]] std::optional<closing::Verdict> verdict_so_far() const;
  Task<> follow_processes();
  Task<> outwait_stuck_processes();
  void note(std::string_view line) const;
  [[nodiscard]] closing::Circumstances circumstances() const;
  [[nodiscard]] std::string cause_of_end() const;
  [[nodiscard]] Result<Pool> plan_second_try(const std::vector<health::GpuRecord>& gpus) const;
  Task<> close(closing::Circumstances known, BlockingQueue& closings);
  // These block.
  void free_room() const;
  [[nodiscard]] JobEnded close_try(closing::Circumstances known) const;
  void remove_cgroup() const;

  JobFolder folder_;
  Fd lock_;
  std::string id_;
  JobRecord record_;
  const Pool& pool_;
  history::Facts facts_;
  Share share_;
  std::optional<Result<Submission>> submission_;
  std::optional<Pool> second_pool_;
  bool is_between_tries_ = false;
  // Someone other than the node has stopped it.
  bool is_called_off_ = false;
  health::HealthPoller& poller_;
  Milliseconds cancel_timeout_{0};
  // Dropped once the agent has it, with the job's secrets.
  AgentSpec spec_;
  // Null for a job that was adopted.
  PreforkedAgent* preforked_ = nullptr;

  State state_ = State::waiting;
  Images images_ = Images::ready;
  Notifier changed_;
  std::optional<StopReason> stop_reason_;
  health::Clock::time_point stopped_at_;
  // Both are null until it has room. The lease stays so without GPUs, and comes and goes on demand.
  std::unique_ptr<Slot> slot_;
  std::unique_ptr<GpuLease> lease_;
  std::unique_ptr<LeaseKeeper> keeper_;
  // Those of its last lease.
  std::vector<Gpu> gpus_;
  std::uint64_t peak_memory_bytes_ = 0;
  // When this daemon began to keep its time, and when its agent has been running for too long if it
  // never waits.
  health::Clock::time_point timed_from_;
  health::Clock::time_point time_limit_ = health::Clock::time_point::max();
  // Processes that are still there long after this count as impossible to kill.
  health::Clock::time_point killed_at_ = health::Clock::time_point::max();
  bool has_processes_ = false;
  // Nothing unless the agent started, and all zero until it has ended.
  std::optional<AgentExit> exit_;
  bool stopped_for_gpu_ = false;
  // Why, if that was for the lack of them.
  std::string lack_of_gpus_;
  // Empty unless it waits for GPUs that are out of service.
  StopCheck repair_is_overdue_;
  // Its shared memory, if it was stopped for that.
  std::optional<std::uint64_t> stopped_for_memory_;
  JobCgroup cgroup_;
  Result<AgentHandle> agent_;
  SupervisorLink supervisor_;
  JobEnded ending_;
};

}  // namespace gpu_runner
