#include "daemon/node/ended_job.hpp"

#include <algorithm>

#include "daemon/node/closing/closing.hpp"

namespace gpu_runner {
namespace {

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
