#include "daemon/node/earlier_jobs.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <thread>

#include "agent/supervisor/cgroup/job_cgroup.hpp"
#include "daemon/node/closing/closing.hpp"
#include "support/host.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// A daemon that reloads stays the parent of its agents, and some may have ended meanwhile.
void reap_ended_children() {
  while (::waitpid(-1, nullptr, WNOHANG) > 0) {
  }
}

// For a moment the folder may be locked with no agent to be found: one has just been forked, or has
// just ended before its helpers. Whatever holds it for longer goes with the job's cgroup.
void find_agent_or_lock(Orphan& orphan) {
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  for (;;) {
    orphan.agent = find_agent(orphan.folder.path());
    if (orphan.agent) return;
    orphan.lock = orphan.folder.try_lock().value_or(std::nullopt).value_or(Fd());
    if (orphan.lock || std::chrono::steady_clock::now() >= deadline) return;
    std::this_thread::sleep_for(5ms);
  }
}

class EndedJob final : public NodeJob {
 public:
  EndedJob(const JobFolder& folder, std::string name, const Pool& pool, std::vector<Gpu> gpus,
           JobEnded ending)
      : id_(folder.id()),
        journal_(folder.journal()),
        name_(std::move(name)),
        pool_(pool),
        gpus_(std::move(gpus)),
        ending_(std::move(ending)) {}

  [[nodiscard]] const std::string& id() const override { return id_; }
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const Pool& pool() const override { return pool_; }
  [[nodiscard]] State state() const override { return State::ended; }
  [[nodiscard]] fs::path journal() const override { return journal_; }
  [[nodiscard]] const JobEnded& ending() const override { return ending_; }
  [[nodiscard]] const std::vector<Gpu>& gpus() const override { return gpus_; }
  [[nodiscard]] Notifier& changed() override { return changed_; }
  void stop(StopReason /*reason*/) override {}

 private:
  std::string id_;
  fs::path journal_;
  std::string name_;
  const Pool& pool_;
  std::vector<Gpu> gpus_;
  JobEnded ending_;
  Notifier changed_;
};

}  // namespace

bool Orphan::is_from_earlier_boot() const {
  return !agent && record.start && record.start->boot != boot_id();
}

std::vector<Orphan> find_orphans(const fs::path& state_folder) {
  std::vector<Orphan> orphans;
  for (const JobFolder& folder : list_job_folders(state_folder)) {
    if (!closing::read_ending(folder).is_null()) continue;
    const auto record = folder.read_record();
    if (!record || record->receipt.empty()) continue;
    if (auto orphan = find_orphan(folder, *record)) orphans.push_back(std::move(*orphan));
  }
  reap_ended_children();
  return orphans;
}

std::optional<Orphan> find_orphan(const JobFolder& folder, const JobRecord& record) {
  Orphan orphan{folder, record};
  find_agent_or_lock(orphan);
  if (!orphan.lock || has_had_agent(folder.path()) || orphan.is_from_earlier_boot()) return orphan;
  // Its daemon may have died between making the cgroup and starting the agent.
  std::ignore = JobCgroup(record.cgroup).remove();
  return std::nullopt;
}

std::shared_ptr<NodeJob> recall_ended_job(const JobFolder& folder, const JobRecord& record,
                                          const Pool& pool, const Machine& machine) {
  auto ending = closing::read_closed_job(folder);
  if (!ending) return nullptr;
  std::vector<Gpu> gpus = machine.gpus;
  std::erase_if(gpus, [&](const Gpu& gpu) {
    return !record.start || std::ranges::count(record.start->gpus, gpu.id) == 0;
  });
  return std::make_shared<EndedJob>(folder, record.name, pool, std::move(gpus), std::move(*ending));
}

}  // namespace gpu_runner
