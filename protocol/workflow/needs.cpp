// Resolves `needs:`, and finds the jobs that could never start.
#include <algorithm>
#include <map>
#include <set>

#include "protocol/workflow/parts.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// That one job, by its index, needs another.
struct Edge {
  std::size_t from = 0;
  std::size_t to = 0;
  Position position;
};

std::vector<Edge> resolve(const Template& jobs, std::vector<JobDefinition>& definitions,
                          Findings& findings) {
  std::map<std::string, std::size_t> indexes;
  std::vector<std::string> keys;
  for (const auto& job : definitions) {
    indexes[to_lower(job.key)] = keys.size();
    keys.push_back(job.key);
  }
  std::vector<Edge> edges;
  for (std::size_t from = 0; from < definitions.size(); ++from) {
    std::set<std::size_t> seen;
    for (const auto& need : one_or_many(jobs.entries[from].value["needs"])) {
      const auto& key = need.value.string();
      const auto found = indexes.find(to_lower(key));
      if (found != indexes.end() && seen.insert(found->second).second) {
        definitions[from].needs.push_back(keys[found->second]);
        edges.push_back({from, found->second, need.position});
      } else if (found == indexes.end() && need.present() && !findings.full()) {
        const auto typo = did_you_mean(key, keys);
        findings.add(need.position, fmt::format("Job '{}' depends on unknown job '{}'{}",
                                                keys[from], key, typo.empty() ? "." : typo));
      }
    }
  }
  return edges;
}

// Removes, again and again, each edge whose `end` is a job at which no edge has its `start`.
void prune(std::vector<Edge>& edges, std::size_t jobs, std::size_t Edge::* start,
           std::size_t Edge::* end) {
  std::vector<std::size_t> starting(jobs);
  std::vector<std::vector<std::size_t>> arriving_from(jobs);
  for (const auto& edge : edges) {
    ++starting[edge.*start];
    arriving_from[edge.*end].push_back(edge.*start);
  }
  std::vector<std::size_t> free;
  for (std::size_t job = 0; job < jobs; ++job) {
    if (starting[job] == 0) free.push_back(job);
  }
  while (!free.empty()) {
    const auto job = free.back();
    free.pop_back();
    for (const auto other : arriving_from[job]) {
      if (--starting[other] == 0) free.push_back(other);
    }
  }
  std::erase_if(edges, [&](const Edge& edge) { return starting[edge.*end] == 0; });
}

}  // namespace

void link_needs(const Template& jobs, std::vector<JobDefinition>& definitions, Findings& findings) {
  const bool any_starts = std::ranges::any_of(jobs.entries, [](const TemplateEntry& job) {
    return one_or_many(job.value["needs"]).empty();
  });
  if (jobs.present() && !any_starts) {
    findings.add(jobs.position, "The workflow must contain at least one job with no dependencies.");
  }
  auto edges = resolve(jobs, definitions, findings);
  // Without the jobs that can start, and those that merely wait for a cycle, the cycles remain.
  prune(edges, definitions.size(), &Edge::from, &Edge::to);
  prune(edges, definitions.size(), &Edge::to, &Edge::from);
  for (const auto& edge : edges) {
    findings.add(
        edge.position,
        fmt::format("Job '{}' depends on job '{}' which creates a cycle in the dependency graph.",
                    definitions[edge.from].key, definitions[edge.to].key));
  }
}

}  // namespace gpu_runner
