#include "daemon/app/operate/remaining_work.hpp"

#include <algorithm>

#include "daemon/app/text_width.hpp"
#include "daemon/gpu/card.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "daemon/node/history/facts.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/drain_records.hpp"

namespace gpu_runner {
namespace {

using Names = std::set<std::string>;

Result<Value> ask_about_drains(const fs::path& state_folder) {
  return ask_daemon(state_folder, Object{{"command", "drains"}});
}

// From its acceptance until it is reported. A folder without a journal is not locked yet.
bool is_held(const JobFolder& folder) {
  if (!path_exists(folder.journal())) return false;
  const auto lock = folder.try_lock();
  return lock && !*lock;
}

bool has_pending_jobs(const fs::path& state_folder) {
  const fs::path parent = state_folder / "dockets";
  return std::ranges::any_of(list_folder(parent), [&](const std::string& owner) {
    return !list_folder(parent / owner).empty();
  });
}

// Empty if nothing is left to do with the forges.
std::string work_with_forges(const fs::path& state_folder) {
  if (!is_daemon_running(state_folder)) {
    return has_pending_jobs(state_folder) ? "a daemon to be started, which reports the last jobs"
                                          : "";
  }
  const auto reply = ask_about_drains(state_folder);
  if (!reply) return "the daemon to answer";
  return (*reply)["busy"].boolean() ? "the daemon to finish with its forges" : "";
}

}  // namespace

Result<> tell_daemon_of_drains(const fs::path& state_folder) {
  if (!is_daemon_running(state_folder)) return {};
  const auto reply = ask_about_drains(state_folder);
  if (reply) return {};
  return fail("it is stored, but the daemon may not heed it: {}", reply.error().message);
}

// In the order in which a job passes them, so that none slips between two looks.
std::vector<std::string> find_remaining_work(const fs::path& state_folder, const Machine& machine,
                                             const Names& subjects) {
  const bool whole = subjects.contains(whole_node);
  const std::string with_forges = whole ? work_with_forges(state_folder) : "";
  const GpuLocks locks(machine, state_folder);
  Names ids;
  Names leases;
  for (const Gpu& gpu : machine.gpus) {
    if (!whole && !subjects.contains(health::card_id(gpu))) continue;
    ids.insert(gpu.id);
    if (locks.is_locked(gpu)) leases.insert("the lease on GPU " + gpu.pci);
  }
  const auto is_drained = [&](const std::string& gpu) { return ids.contains(gpu); };
  std::vector<std::string> work;
  for (const JobFolder& folder : list_job_folders(state_folder)) {
    if (!is_held(folder)) continue;
    const auto facts = history::read_facts(folder).value_or(history::Facts{.name = "unknown"});
    if (whole || std::ranges::any_of(facts.gpu_ids, is_drained)) {
      work.push_back(fmt::format("job {} ({})", folder.id(), name_cell(facts.name)));
    }
  }
  // While there are jobs, the rest is most likely theirs and no news.
  if (work.empty()) work.assign(leases.begin(), leases.end());
  if (work.empty() && !with_forges.empty()) work.push_back(with_forges);
  return work;
}

}  // namespace gpu_runner
