#include "daemon/node/scheduler/shares.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <tuple>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// No share counts as ahead by more than the whole node's GPUs for this long. While others wait the
// limit is higher, or a few large jobs in a row would wipe out what the others are owed.
constexpr std::chrono::seconds longest_lead = std::chrono::hours(1);
constexpr int times_as_long_while_others_wait = 4;
constexpr std::chrono::hours forgotten_after(24);

struct Holdings {
  int gpus = 0;
  double gpu_seconds = 0;
  int jobs_without_gpus = 0;

  void add(const JobOfShare& job) {
    gpus += job.gpus;
    gpu_seconds += job.gpus * std::chrono::duration<double>(job.lease).count();
    jobs_without_gpus += job.gpus == 0 ? 1 : 0;
  }
};

}  // namespace

Share share_of(const std::vector<ShareSettings>& shares, const std::string& repository) {
  const auto share = std::ranges::find_if(shares, [&](const ShareSettings& each) {
    return matches_repository(each.repositories, repository);
  });
  if (repository.empty() || share == shares.end()) return {repository};
  return {share->per_repository ? repository : join(share->repositories, ", "), share->weight,
          share->max_gpus};
}

ShareLedger::ShareLedger(std::size_t node_gpus)
    : most_gpu_seconds_(static_cast<double>(node_gpus * longest_lead.count())) {}

void ShareLedger::pass_time(const std::vector<JobOfShare>& on_gpus, bool is_contended,
                            SchedulerTime now) {
  const SchedulerTime before = std::min(std::exchange(time_, now), now);
  const double seconds = std::chrono::duration<double>(now - before).count();
  const double most = most_gpu_seconds_ * (is_contended ? times_as_long_while_others_wait : 1);
  double excess = 0;
  for (const JobOfShare& job : on_gpus) {
    if (job.share->name.empty()) continue;
    Account& account = accounts_[job.share->name];
    account = {account.lead + job.gpus * seconds / job.share->weight, now};
    excess = std::max(excess, account.lead - most / job.share->weight);
  }
  for (auto& [name, account] : accounts_) {
    account.lead -= excess;
  }
  std::erase_if(accounts_, [&](const auto& entry) {
    return entry.second.lead <= 0 || now - entry.second.last_use > forgotten_after;
  });
}

double ShareLedger::lead_of(const Share& share) const {
  const auto account = accounts_.find(share.name);
  return account == accounts_.end() ? 0 : account->second.lead;
}

double ShareLedger::standing_of(const Share& share, const std::vector<JobOfShare>& jobs) const {
  Holdings held;
  for (const JobOfShare& job : jobs) {
    if (job.share->name == share.name) held.add(job);
  }
  return lead_of(share) + held.gpu_seconds / share.weight;
}

// No job starves. While it waits, its share's lead can only fall, and that of each share which
// passes it grows.
std::vector<std::size_t> ShareLedger::order(const std::vector<JobOfShare>& running,
                                            const std::vector<JobOfShare>& waiting) const {
  std::map<std::string_view, Holdings> holdings;
  for (const JobOfShare& job : running) {
    holdings[job.share->name].add(job);
  }
  std::vector<std::size_t> positions;
  // Of the jobs without GPUs, and with.
  std::array<std::vector<std::pair<double, std::size_t>>, 2> ranks;
  const auto ranks_of = [&](const JobOfShare& job) -> auto& { return ranks[job.gpus > 0 ? 1 : 0]; };
  for (std::size_t position = 0; position < waiting.size(); ++position) {
    const JobOfShare& job = waiting[position];
    const Share& share = *job.share;
    // With the share's earlier jobs, so that its small ones cannot keep a large one over the limit.
    Holdings& held = holdings[share.name];
    const Holdings ahead = held;
    if (!job.is_stranded) held.add(job);
    if (job.gpus > 0 && !job.is_stranded && share.max_gpus > 0 && held.gpus > share.max_gpus)
      continue;
    positions.push_back(position);
    if (share.name.empty()) continue;
    const double rank = job.gpus > 0 ? lead_of(share) + ahead.gpu_seconds / share.weight
                                     : static_cast<double>(ahead.jobs_without_gpus) / share.weight;
    ranks_of(job).emplace_back(job.keeps_place ? rank / 2 : rank, position);
  }
  for (auto& each : ranks) {
    std::ranges::sort(each, std::greater());
  }
  for (std::size_t& position : positions) {
    if (waiting[position].share->name.empty()) continue;
    auto& next = ranks_of(waiting[position]);
    position = next.back().second;
    next.pop_back();
  }
  return positions;
}

}  // namespace gpu_runner
