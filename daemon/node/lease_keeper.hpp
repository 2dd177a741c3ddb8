// The node's part in one job with hold = "use": it hears what the job's agent wants, checks each
// lease before it is granted, and hands it over when it comes back.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/contract/job_socket.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/node/allocator.hpp"
#include "daemon/state/job_folder.hpp"

namespace gpu_runner {

class LeaseKeeper {
 public:
  // The parts of the job that it works on.
  struct Job {
    const JobFolder& folder;
    // Lists the GPUs from before the agent gets them until they are clean.
    JobRecord& record;
    const Fd& supervisor;
    const Slot& slot;
    // Set while the agent has it.
    std::unique_ptr<GpuLease>& lease;
    // Those of the last lease.
    std::vector<Gpu>& gpus;
    Notifier& changed;
  };

  // Asks the agent how it stands.
  LeaseKeeper(Job job, const Machine& machine);

  void hear(const GpuReport& report);
  // With a lease that it checks or hands over.
  [[nodiscard]] bool is_busy() const { return offered_ || is_busy_; }
  // Whether the job waits for the scheduler's word.
  [[nodiscard]] bool wants_turn() const {
    return is_up_to_date_ && waits() && !job_.lease && !is_busy();
  }
  // Null for a job that waits only for the outlook.
  void give_turn(std::unique_ptr<GpuLease> lease);
  // For the job's log: once in each wait, and again when the count of GPUs that are out has
  // changed.
  void explain_wait(int gpus_out, const std::function<std::string()>& why);
  // The job goes on without GPUs.
  void refuse() { send_with_token({{"gpus", "refuse"}}); }

  // Until `has_ended` says so and no lease is left but the job's present one. Await it once.
  Task<> run(StopCheck has_ended);

  [[nodiscard]] GpuWait wait() const { return report_.demand.wait; }
  [[nodiscard]] bool waits() const { return wait() != GpuWait::none; }
  // All of the job's waits so far.
  [[nodiscard]] Milliseconds waited() const;
  // Then records() still lacks the last lease.
  [[nodiscard]] bool is_ending_lease() const { return is_ending_lease_; }
  // Adds what the GPUs went through in the leases that are over.
  [[nodiscard]] std::vector<health::GpuRecord> with_earlier(
      std::vector<health::GpuRecord> present) const;

 private:
  Task<> grant(const StopCheck& has_ended);
  Task<> take_back();
  // Its reports count again once they name this message.
  void send_with_token(Object message);
  [[nodiscard]] Result<> record_gpus(const std::vector<Gpu>& gpus);

  Job job_;
  const Machine& machine_;
  std::string token_;
  GpuReport report_;
  bool is_up_to_date_ = false;
  health::Clock::time_point reported_;
  std::optional<int> explained_;
  std::unique_ptr<GpuLease> offered_;
  bool is_busy_ = false;
  bool is_ending_lease_ = false;
  std::vector<health::GpuRecord> earlier_;
};

}  // namespace gpu_runner
