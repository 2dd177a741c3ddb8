#include "daemon/app/gpu_status.hpp"

#include <map>

#include "daemon/gpu/health/watch.hpp"
#include "daemon/node/drains.hpp"

namespace gpu_runner {
namespace {

using Kind = health::Condition::Kind;

Array describe_processes(const health::GpuReading& reading) {
  Array processes;
  for (const auto& process : reading.processes) {
    processes.emplace_back(Object{{"pid", process.id}, {"name", process.name}});
  }
  return processes;
}

// The processes of a job, ours or another runner's, are no news. Its GPU's sickness is.
Object describe_state(const health::Condition& condition, bool leased, const Value& drain) {
  const bool sick = condition.kind == Kind::quarantined || condition.kind == Kind::unreachable;
  if (!drain.is_null() && !sick) {
    const std::string& reason = drain["reason"].string();
    return {{"state", leased ? "leased" : "drained"},
            {"detail", leased ? "drained after this job: " + reason : reason}};
  }
  if (leased && !sick) {
    return {{"state", "leased"}, {"detail", condition.kind == Kind::fit ? condition.detail : ""}};
  }
  return {{"state", to_string(condition.kind)}, {"detail", condition.detail}};
}

}  // namespace

Array describe_gpus(Node& node) {
  std::map<std::string, Value> holders;
  for (const auto& job : node.jobs()) {
    if (job->state() == NodeJob::State::ended) continue;
    for (const auto& gpu : job->gpus()) {
      holders[gpu.id] = job->id();
    }
  }
  const health::GpuHealth& health = node.poller().health();
  Array gpus;
  for (const auto& gpu : node.machine().gpus) {
    const health::GpuState& state = health.gpu_states[gpus.size()];
    const health::Condition condition = health.condition(gpus.size());
    const auto& quarantine = health.card_states[state.card].quarantine;
    const bool leased = holders.contains(gpu.id) || node.is_held_elsewhere(gpu) ||
                        (state.leased && condition.kind == Kind::fit);
    Object entry{{"id", gpu.id},
                 {"vendor", gpu.vendor == Vendor::amd ? "amd" : "nvidia"},
                 {"model", gpu.model},
                 {"pci", gpu.pci},
                 {"numa", gpu.numa}};
    const Value drain = describe_drain(node.drains().all(), health.cards[state.card].id);
    entry.merge(describe_state(condition, leased, drain));
    entry.merge({{"job", holders[gpu.id]},
                 {"drained", drain},
                 {"processes", describe_processes(state.reading)},
                 {"quarantined_since", quarantine ? Value(quarantine->since) : Value()}});
    gpus.emplace_back(std::move(entry));
  }
  return gpus;
}

}  // namespace gpu_runner
