#include "daemon/node/scheduler/pool.hpp"

#include <algorithm>
#include <utility>

#include "config/settings.hpp"
#include "daemon/gpu/discovery/owned.hpp"
#include "daemon/gpu/model.hpp"
#include "daemon/node/scheduler/budget.hpp"
#include "daemon/node/scheduler/kinds.hpp"
#include "daemon/node/scheduler/labels.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// As GitHub spells it.
#if defined(__aarch64__)
constexpr const char* architecture = "arm64";
#elif defined(__x86_64__)
constexpr const char* architecture = "x64";
#else
#error "gpu-runner knows the labels of x86-64 and 64-bit Arm only"
#endif

using Kinds = std::vector<GpuKind>;

Result<> check_gpus(const Pool& pool, const Kinds& kinds) {
  if (pool.gpus == 0 || !kinds_for(pool, kinds).empty()) return {};
  std::vector<std::string> present;
  for (const GpuKind& kind : kinds) {
    present.push_back(fmt::format("{} {}", kind.gpus.size(), kind_name(kind.model, kind.profile)));
  }
  const auto model = pool.model.empty() ? "one model" : fmt::format("model '{}'", pool.model);
  return bad_input(
      "pool '{}' asks for {} GPU{} of {}, but this machine has {}; change or remove the pool",
      pool.name, pool.gpus, pool.gpus == 1 ? "" : "s", model,
      present.empty() ? "no GPUs" : join(present, " and "));
}

Result<> check_budget(const Pool& pool, const Claim& total) {
  if (total.cpus > 0 && std::cmp_greater(pool.cpus, total.cpus)) {
    return bad_input(
        "pool '{}' asks for {} CPUs, but this machine has {} for jobs; lower its cpus, or "
        "node.host_cpus",
        pool.name, pool.cpus, total.cpus);
  }
  if (total.memory_bytes > 0 && pool.memory_bytes > total.memory_bytes) {
    return bad_input(
        "pool '{}' asks for {} of memory, but this machine has {} for jobs; lower its memory, or "
        "node.host_memory",
        pool.name, describe_size(pool.memory_bytes), describe_size(total.memory_bytes));
  }
  return {};
}

Failure no_route(const std::vector<Pool>& pools, const std::vector<std::string>& labels) {
  std::vector<std::string> offered;
  for (const auto& pool : pools) {
    add_labels(offered, pool.labels);
  }
  const auto unknown = std::ranges::find_if(
      labels, [&](const std::string& label) { return !includes_ignoring_case(offered, label); });
  const auto cause = unknown == labels.end()
                         ? fmt::format("no one pool has all of the labels {}", join(labels, ", "))
                         : fmt::format("no pool has the label '{}'", *unknown);
  const auto hint = unknown == labels.end() ? "" : did_you_mean(*unknown, offered);
  return bad_input("{}; this node offers {}{}", cause, join(offered, ", "), hint);
}

}  // namespace

Result<std::vector<Pool>> make_pools(const Settings& settings, const Machine& machine) {
  TRY_ASSIGN(const auto in_force, pools_in_force(settings, machine));
  const Kinds kinds = kinds_of(machine);
  const Budget budget(machine, {settings.node.host_cpus, settings.node.host_memory});
  std::vector<Pool> pools;
  for (const PoolSettings& each : in_force) {
    Pool pool{.name = each.name,
              .labels = {each.name},
              .gpus = each.gpus,
              .model = to_lower(each.model),
              .cpus = each.cpus,
              .memory_bytes = each.memory,
              .runners = each.runners};
    add_labels(pool.labels, each.labels);
    add_labels(pool.labels, {"self-hosted", "linux", architecture});
    add_labels(pool.labels, common_labels_for(pool.gpus, settings.node.labels));
    if (!may_lack_gpus(machine)) TRY(check_gpus(pool, kinds));
    TRY(check_budget(pool, budget.total()));
    // Pools of one size keep their order, which decides between them.
    const auto after = std::ranges::upper_bound(pools, pool.gpus, {}, &Pool::gpus);
    pools.insert(after, std::move(pool));
  }
  return pools;
}

bool takes_model(const Pool& pool, const std::string& model) {
  return pool.model.empty() || pool.model == model || pool.model == model_family(model);
}

Result<const Pool*> route(const std::vector<Pool>& pools, const std::vector<std::string>& labels) {
  const auto rank = [](const Pool& pool) { return std::pair(pool.gpus == 0, pool.gpus); };
  const Pool* smallest = nullptr;
  for (const auto& pool : pools) {
    if (!has_labels(pool, labels)) continue;
    if (smallest == nullptr || rank(pool) < rank(*smallest)) smallest = &pool;
  }
  if (smallest == nullptr) return no_route(pools, labels);
  return smallest;
}

}  // namespace gpu_runner
