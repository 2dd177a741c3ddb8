#include "daemon/node/lease_keeper.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "daemon/gpu/lease_access.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/history/facts.hpp"
#include "daemon/node/supervisor_link.hpp"
#include "protocol/value/messages.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A GPU that was only looked at would count as left idle.
void add_record(std::vector<health::GpuRecord>& records, const health::GpuRecord& more) {
  const auto same = std::ranges::find(records, more.id, &health::GpuRecord::id);
  if (same != records.end()) {
    same->add(more);
  } else if (more.was_used || !more.faults.empty()) {
    records.push_back(more);
  }
}

}  // namespace

LeaseKeeper::LeaseKeeper(Job job, const Machine& machine) : job_(job), machine_(machine) {
  for (const auto& [id, pci, text, severity] : job_.record.faults) {
    add_record(earlier_, {.id = id, .pci = pci, .faults = {{text, health::to_severity(severity)}}});
  }
  send_with_token({{"gpus", "hello"}});
}

void LeaseKeeper::hear(const GpuReport& report) {
  if (report.token != token_ || (is_up_to_date_ && report.serial == report_.serial)) return;
  if (report.demand.wait != wait()) explained_.reset();
  report_ = report;
  reported_ = health::Clock::now();
  is_up_to_date_ = true;
  job_.slot.change(
      [&](WaitingLine& line) { line.set_demand(job_.slot.id, report.demand, reported_); });
  job_.changed.notify();
}

void LeaseKeeper::give_turn(std::unique_ptr<GpuLease> lease) {
  offered_ = std::move(lease);
  if (!offered_) send_with_token({{"gpus", "go"}});
  job_.changed.notify();
}

void LeaseKeeper::explain_wait(int gpus_out, const std::function<std::string()>& why) {
  if (std::exchange(explained_, gpus_out) == gpus_out) return;
  std::ignore =
      send_message(job_.supervisor, supervisor_name, Object{{"gpus", "why"}, {"text", why()}});
}

Task<> LeaseKeeper::run(StopCheck has_ended) {
  while (!has_ended()) {
    is_busy_ = true;
    if (offered_) {
      co_await grant(has_ended);
    } else if (job_.lease && is_up_to_date_ && !report_.demand.has_gpus) {
      co_await take_back();
    } else {
      is_busy_ = false;
      co_await job_.changed.wait();
    }
  }
  offered_.reset();
  report_ = {.waited = waited()};
  job_.slot.change([this](WaitingLine& line) {
    line.set_demand(job_.slot.id, {.gpu_part = 0}, health::Clock::now());
  });
}

Milliseconds LeaseKeeper::waited() const {
  if (!waits()) return report_.waited;
  return report_.waited + std::chrono::ceil<Milliseconds>(health::Clock::now() - reported_);
}

std::vector<health::GpuRecord> LeaseKeeper::with_earlier(
    std::vector<health::GpuRecord> present) const {
  for (const health::GpuRecord& record : earlier_) {
    add_record(present, record);
  }
  return present;
}

// If the check fails, the job waits on in its place.
Task<> LeaseKeeper::grant(const StopCheck& has_ended) {
  std::unique_ptr<GpuLease> lease = std::move(offered_);
  const StopCheck is_unwanted = [&] { return has_ended() || !waits(); };
  const Result<> fit = co_await lease->health.check(is_unwanted);
  if (!fit) {
    explained_.reset();
    if (!is_unwanted()) explain_wait(0, [&] { return fit.error().message; });
    co_return;
  }
  if (job_.record.start && !lease->allocated.cpus.empty())
    job_.record.start->cpus = lease->allocated.cpus;
  // The next daemon would not know of these GPUs. The agent's locks would still keep others off.
  if (const auto recorded = record_gpus(lease->gpus); !recorded) {
    log_warning("job {}: {}", job_.folder.id(), recorded.error().message);
  }
  lease->health.begin();
  GpuGrant grant{.cpus = machine_.simulated ? std::vector<int>() : lease->allocated.cpus};
  for (const Gpu& gpu : lease->gpus) {
    grant.pci.push_back(gpu.pci);
    grant.nodes.push_back(own_nodes(gpu));
  }
  for (const Fd& lock : lease->locks()) {
    std::ignore = send_message(job_.supervisor, supervisor_name, Object{{"gpus", "lock"}}, lock);
  }
  send_with_token(encode(grant));
  history::note_leased(job_.folder, lease->gpus);
  job_.gpus = lease->gpus;
  job_.lease = std::move(lease);
  job_.changed.notify();
}

Task<> LeaseKeeper::take_back() {
  const std::unique_ptr<GpuLease> lease = std::move(job_.lease);
  // An agent that was taken over had the only copies of the locks. It may have let them go long
  // ago, and the GPUs may be another runner's by now.
  lease->lock_again();
  if (lease->locks().size() < lease->gpus.size()) {
    lease->health.abandon();
    std::ignore = record_gpus({});
    co_return;
  }
  is_ending_lease_ = true;
  const auto records = co_await lease->health.end();
  is_ending_lease_ = false;
  const std::size_t faults = job_.record.faults.size();
  for (const health::GpuRecord& record : records) {
    add_record(earlier_, record);
    for (const health::Fault& fault : record.faults) {
      job_.record.faults.push_back(
          {record.id, record.pci, fault.text, static_cast<int>(fault.severity)});
    }
  }
  if (job_.record.faults.size() > faults) std::ignore = record_gpus(lease->gpus);
  job_.changed.notify();
  co_await lease->health.hand_over();
  std::ignore = record_gpus({});
}

void LeaseKeeper::send_with_token(Object message) {
  token_ = random_hex(8);
  is_up_to_date_ = false;
  message.set("token", token_);
  std::ignore = send_message(job_.supervisor, supervisor_name, message);
}

Result<> LeaseKeeper::record_gpus(const std::vector<Gpu>& gpus) {
  if (!job_.record.start) return {};
  job_.record.start->gpus = texts_of(gpus, &Gpu::id);
  return job_.folder.write_record(job_.record);
}

}  // namespace gpu_runner
