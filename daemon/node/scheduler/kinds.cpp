#include "daemon/node/scheduler/kinds.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {
namespace {

bool names_profile(const Pool& pool, const GpuKind& kind) {
  return !kind.profile.empty() && (pool.model == kind_name(kind.model, kind.profile) ||
                                   pool.model == kind_name(model_family(kind.model), kind.profile));
}

}  // namespace

std::vector<GpuKind> kinds_of(const Machine& machine) {
  // The GPUs that the settings leave to someone else keep their part of the node.
  std::map<std::string, std::size_t> slices;
  for (const auto* gpus : {&machine.gpus, &machine.other_gpus}) {
    for (const Gpu& gpu : *gpus) {
      ++slices[gpu.pci];
    }
  }
  std::map<std::string, GpuKind> named;
  for (std::size_t position = 0; position < machine.gpus.size(); ++position) {
    const Gpu& gpu = machine.gpus[position];
    GpuKind& kind = named[kind_name(gpu.model, gpu.profile)];
    kind.vendor = gpu.vendor;
    kind.model = gpu.model;
    kind.profile = gpu.profile;
    kind.mig = !gpu.parent_uuid.empty();
    kind.gpus.push_back(position);
    kind.one_in = std::max(kind.one_in, slices.size() * slices[gpu.pci]);
  }
  std::vector<GpuKind> kinds;
  kinds.reserve(named.size());
  for (auto& [name, kind] : named) {
    kinds.push_back(std::move(kind));
  }
  return kinds;
}

std::string kind_name(const std::string& model, const std::string& profile) {
  return profile.empty() ? model : model + "-" + profile;
}

std::vector<const GpuKind*> kinds_for(const Pool& pool, const std::vector<GpuKind>& kinds) {
  std::vector<const GpuKind*> whole;
  std::vector<const GpuKind*> parts;
  for (const GpuKind& kind : kinds) {
    if (pool.gpus == 0 || std::cmp_less(kind.gpus.size(), pool.gpus)) continue;
    const bool usable = takes_model(pool, kind.model) && (!kind.mig || pool.gpus == 1);
    if (usable || names_profile(pool, kind))
      (kind.profile.empty() ? whole : parts).push_back(&kind);
  }
  return whole.empty() ? parts : whole;
}

bool takes_model(const Pool& pool, const std::string& model) {
  return pool.model.empty() || pool.model == model || pool.model == model_family(model);
}

}  // namespace gpu_runner
