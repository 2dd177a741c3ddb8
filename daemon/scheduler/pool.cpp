#include "daemon/scheduler/pool.hpp"

#include <algorithm>
#include <map>

#include "config/settings.hpp"
#include "daemon/gpu/model.hpp"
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

using ModelCounts = std::map<std::string, int>;

bool has_label(const std::vector<std::string>& labels, std::string_view wanted) {
  return std::ranges::any_of(
      labels, [&](const std::string& label) { return equals_ignoring_case(label, wanted); });
}

void add_labels(std::vector<std::string>& labels, const std::vector<std::string>& more) {
  for (const auto& label : more) {
    if (!has_label(labels, label)) labels.push_back(label);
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

// The first pool that fits gets a job. On a mixed machine that is one for any model, so that a job
// which names no model can use every GPU.
std::vector<Pool> default_pools(const ModelCounts& models) {
  std::vector<Pool> pools{{.name = "cpu", .labels = {"cpu"}}};
  for (int size = 1;; size *= 2) {
    std::vector<Pool> of_size;
    for (const auto& [model, count] : models) {
      if (count >= size) of_size.push_back(default_pool(model, size));
    }
    if (of_size.empty()) return pools;
    if (of_size.size() > 1) pools.push_back(default_pool("", size));
    pools.insert(pools.end(), of_size.begin(), of_size.end());
  }
}

Result<> check_fits(const Pool& pool, const ModelCounts& models) {
  if (pool.gpus == 0) return {};
  std::vector<std::string> present;
  for (const auto& [model, count] : models) {
    if (takes_model(pool, model) && count >= pool.gpus) return {};
    present.push_back(fmt::format("{} {}", count, model));
  }
  const auto model = pool.model.empty() ? "one model" : fmt::format("model '{}'", pool.model);
  return bad_input(
      "pool '{}' asks for {} GPU{} of {}, but this machine has {}; change or remove the pool",
      pool.name, pool.gpus, pool.gpus == 1 ? "" : "s", model,
      present.empty() ? "no GPUs" : join(present, " and "));
}

Result<std::vector<Pool>> configured_pools(const std::vector<PoolSettings>& configured,
                                           const ModelCounts& models) {
  std::vector<Pool> pools;
  for (const auto& each : configured) {
    Pool pool{
        .name = each.name, .labels = {each.name}, .gpus = each.gpus, .model = to_lower(each.model)};
    add_labels(pool.labels, each.labels);
    TRY(check_fits(pool, models));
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
      labels, [&](const std::string& label) { return !has_label(offered, label); });
  const auto cause = unknown == labels.end()
                         ? fmt::format("no one pool has all of the labels {}", join(labels, ", "))
                         : fmt::format("no pool has the label '{}'", *unknown);
  const auto hint = unknown == labels.end() ? "" : did_you_mean(*unknown, offered);
  return bad_input("{}; this node offers {}{}", cause, join(offered, ", "), hint);
}

}  // namespace

Result<std::vector<Pool>> make_pools(const Settings& settings, const Machine& machine) {
  ModelCounts models;
  for (const auto& gpu : machine.gpus) {
    ++models[gpu.model];
  }
  TRY_ASSIGN(auto pools, settings.pools.empty() ? default_pools(models)
                                                : configured_pools(settings.pools, models));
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
    const bool fits = std::ranges::all_of(
        labels, [&](const std::string& label) { return has_label(pool.labels, label); });
    if (fits && (smallest == nullptr || pool.gpus < smallest->gpus)) smallest = &pool;
  }
  if (smallest == nullptr) return no_route(pools, labels);
  return smallest;
}

}  // namespace gpu_runner
