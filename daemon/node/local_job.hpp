// One job on this node, from its folder's creation to its agent's end.
#pragma once

#include "agent/process/launch.hpp"
#include "agent/sandbox/cgroup.hpp"
#include "daemon/node/leases.hpp"
#include "daemon/store/job_folder.hpp"

namespace gpu_runner {

class LocalJob final : public NodeJob {
 public:
  // Locks the new folder and writes the record and the empty journal.
  [[nodiscard]] static Result<std::shared_ptr<LocalJob>> create(JobFolder folder, AgentSpec spec,
                                                                const Pool& pool);
  LocalJob(JobFolder folder, Fd lock, AgentSpec spec, const Pool& pool);

  const std::string& id() const override { return id_; }
  const std::string& name() const override { return name_; }
  const Pool& pool() const override { return pool_; }
  State state() const override { return state_; }
  fs::path journal() const override { return folder_.journal(); }
  const JobEnded& ending() const override { return ending_; }
  const std::vector<Gpu>& gpus() const override { return gpus_; }
  Notifier& changed() override { return changed_; }
  void stop(StopReason reason) override;

  [[nodiscard]] const JobFolder& folder() const { return folder_; }
  // Whether it still needs a lease.
  [[nodiscard]] bool wants_lease() const { return state_ == State::waiting && !stop_reason_; }
  void start(const Machine& machine, std::unique_ptr<HeldLease> lease);

  // Follows the job until it has ended and its lease is given back. Await it once.
  Task<> run_to_end();

 private:
  [[nodiscard]] Result<> launch();
  void note(std::string_view line) const;
  [[nodiscard]] std::string cause_of_end(int status) const;
  // `result` and `cause` are for a journal to which the agent wrote no ending. Blocks.
  void clear_up(Outcome result, const std::string& cause);

  JobFolder folder_;
  Fd lock_;
  std::string id_;
  std::string name_;
  const Pool& pool_;
  // Dropped once the agent has it, with the job's secrets.
  AgentSpec spec_;

  State state_ = State::waiting;
  Notifier changed_;
  std::optional<StopReason> stop_reason_;
  std::unique_ptr<HeldLease> lease_;
  std::vector<Gpu> gpus_;
  JobCgroup cgroup_;
  Result<AgentHandle> agent_;
  JobEnded ending_;
};

}  // namespace gpu_runner
