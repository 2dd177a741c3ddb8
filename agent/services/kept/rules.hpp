// What is kept of each tool's cache. docs/kept-caches.md says why that is safe.
#pragma once

#include <span>

#include "agent/common/kept/layer.hpp"
#include "agent/contract/kept.hpp"
#include "agent/services/kept/written.hpp"

namespace gpu_runner::kept {

struct Rule {
  std::string_view cache;
  // For Written::find(). Each path that matches stands for an entry.
  std::string_view pattern;
  Entry::Kind kind;
  // The worst end of a job whose entries are whole.
  Ending worst_ending;
  // The entry's files, or none if it must not be kept. The first one's path is its key. For any
  // number of threads.
  std::vector<FileSource> (*files_of)(const Written& home, const std::string& path);
  // Optional: which of the paths may be kept, where that depends on the others.
  std::vector<std::string> (*sound_among)(const Written& home, std::vector<std::string> paths,
                                          Ending ending) = nullptr;
};

// Those of one cache follow each other.
[[nodiscard]] std::span<const Rule> tool_rules();

}  // namespace gpu_runner::kept
