#include "daemon/node/memory_guard.hpp"

#include <algorithm>

#include "daemon/node/allotment.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t largest_margin = 16 * kib * mib;
// Bytes in a millisecond: about the fastest that jobs take memory.
constexpr std::uint64_t fastest_growth = 16 * mib;

void stop_largest(const std::vector<LocalJob*>& borrowers, const NodeMemory& memory) {
  std::vector<std::uint64_t> sizes;
  std::uint64_t all = 0;
  for (const LocalJob* job : borrowers) {
    all += sizes.emplace_back(measure_shared_memory(job->cgroup()));
  }
  // A little fits into the host's share.
  if (all <= memory.available || all <= std::min(memory.size / 32, largest_margin)) return;
  const auto largest = std::ranges::max_element(sizes);
  borrowers[static_cast<std::size_t>(largest - sizes.begin())]->stop_for_memory(*largest);
}

}  // namespace

std::optional<Milliseconds> guard_memory(const std::list<std::shared_ptr<LocalJob>>& jobs) {
  std::vector<LocalJob*> borrowers;
  bool has_owner = false;
  for (const auto& job : jobs) {
    if (job->state() == NodeJob::State::ended || job->wants_room()) continue;
    if (!borrows_memory(job->pool())) {
      has_owner = true;
    } else if (!job->cgroup().folder().empty()) {
      borrowers.push_back(job.get());
    }
  }
  if (borrowers.empty() || !has_owner) return std::nullopt;

  const NodeMemory memory = measure_node_memory(borrowers.front()->cgroup());
  const std::uint64_t margin = std::min(memory.size / 8, largest_margin);
  if (memory.available < margin) stop_largest(borrowers, memory);
  const Milliseconds safe((std::max(memory.available, margin) - margin) / fastest_growth);
  return std::clamp<Milliseconds>(safe, 25ms, 1000ms);
}

}  // namespace gpu_runner
