#include "daemon/scheduler/pool.hpp"

#include <algorithm>
#include <utility>

#include "config/settings.hpp"
#include "daemon/gpu/model.hpp"
#include "daemon/gpu/owned.hpp"
#include "daemon/scheduler/budget.hpp"
#include "support/size.hpp"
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

void add_labels(std::vector<std::string>& labels, const std::vector<std::string>& more) {
  for (const auto& label : more) {
    if (!includes_ignoring_case(labels, label)) labels.push_back(label);
  }
}

// `model` is empty for the pool that takes any.
Pool default_pool(const std::string& model, int gpus) {
  Pool pool{.gpus = gpus, .model = model};
  const auto family = model_family(model);
  if (!model.empty()) {
    add_labels(pool.labels,
               {fmt::format("{}-{}gpu", model, gpus), fmt::format("{}-{}gpu", family, gpus)});
  }
  add_labels(pool.labels, {fmt::format("gpu-{}", gpus)});
  if (gpus == 1 && !model.empty()) add_labels(pool.labels, {model, family});
  if (gpus == 1) add_labels(pool.labels, {"gpu"});
  pool.name = pool.labels.front();
  return pool;
}

std::vector<std::string> profile_labels(const GpuKind& kind, int gpus) {
  const auto name = kind_name(kind.model, kind.profile);
  const auto family = kind_name(model_family(kind.model), kind.profile);
  std::vector<std::string> labels;
  add_labels(labels, {fmt::format("{}-{}gpu", name, gpus), fmt::format("{}-{}gpu", family, gpus)});
  if (gpus == 1) add_labels(labels, {name, family});
  return labels;
}

// Parts of cards have a pool of their own, unless their model's pool can use nothing else.
void add_profile(std::vector<Pool>& pools, const GpuKind& kind, int size, const Kinds& kinds) {
  const auto labels = profile_labels(kind, size);
  const auto plain = std::ranges::find(pools, kind.model, &Pool::model);
  if (plain != pools.end() && kinds_for(*plain, kinds) == std::vector{&kind}) {
    add_labels(plain->labels, labels);
    return;
  }
  pools.push_back({.name = labels.front(),
                   .labels = labels,
                   .gpus = size,
                   .model = kind_name(kind.model, kind.profile)});
}

// The first pool that fits gets a job. On a mixed machine that is one for any model, so that a job
// which names no model can use every GPU.
std::vector<Pool> pools_of_size(int size, const Kinds& kinds) {
  std::vector<Pool> pools;
  for (const GpuKind& kind : kinds) {
    Pool pool = default_pool(kind.model, size);
    const bool known = std::ranges::count(pools, kind.model, &Pool::model) > 0;
    if (!known && !kinds_for(pool, kinds).empty()) pools.push_back(std::move(pool));
  }
  if (pools.size() > 1) pools.insert(pools.begin(), default_pool("", size));
  for (const GpuKind& kind : kinds) {
    // A CUDA program uses one MIG instance at most.
    const int most = kind.mig ? 1 : static_cast<int>(kind.gpus.size());
    if (!kind.profile.empty() && size <= most) add_profile(pools, kind, size, kinds);
  }
  return pools;
}

std::vector<Pool> default_pools(const Kinds& kinds) {
  std::vector<Pool> pools{{.name = "cpu", .labels = {"cpu"}}};
  for (int size = 1;; size *= 2) {
    const auto of_size = pools_of_size(size, kinds);
    if (of_size.empty()) return pools;
    pools.insert(pools.end(), of_size.begin(), of_size.end());
  }
}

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

Result<std::vector<Pool>> configured_pools(const Settings& settings, const Machine& machine) {
  const Kinds kinds = kinds_of(machine);
  const Budget budget(machine, {settings.node.host_cpus, settings.node.host_memory});
  std::vector<Pool> pools;
  for (const auto& each : settings.pools) {
    Pool pool{.name = each.name,
              .labels = {each.name},
              .gpus = each.gpus,
              .model = to_lower(each.model),
              .cpus = each.cpus,
              .memory_bytes = each.memory};
    add_labels(pool.labels, each.labels);
    if (!may_lack_gpus(machine)) TRY(check_gpus(pool, kinds));
    TRY(check_budget(pool, budget.total()));
    // Pools of one size keep the file's order, which decides between them.
    const auto after = std::ranges::upper_bound(pools, pool.gpus, {}, &Pool::gpus);
    pools.insert(after, std::move(pool));
  }
  return pools;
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
  TRY_ASSIGN(auto pools, settings.pools.empty() ? default_pools(kinds_of(machine))
                                                : configured_pools(settings, machine));
  for (auto& pool : pools) {
    add_labels(pool.labels, {"self-hosted", "linux", architecture});
    add_labels(pool.labels, settings.node.labels);
  }
  return pools;
}

bool takes_model(const Pool& pool, const std::string& model) {
  return pool.model.empty() || pool.model == model || pool.model == model_family(model);
}

Result<const Pool*> route(const std::vector<Pool>& pools, const std::vector<std::string>& labels) {
  const Pool* smallest = nullptr;
  for (const auto& pool : pools) {
    const bool fits = std::ranges::all_of(labels, [&](const std::string& label) {
      return includes_ignoring_case(pool.labels, label);
    });
    if (fits && (smallest == nullptr || pool.gpus < smallest->gpus)) smallest = &pool;
  }
  if (smallest == nullptr) return no_route(pools, labels);
  return smallest;
}

}  // namespace gpu_runner
