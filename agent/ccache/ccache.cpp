#include "agent/ccache/ccache.hpp"

#include <fstream>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The cache's own counters mix in the jobs that run beside this one.
fs::path statistics_log(const JobPaths& paths) {
  return paths.home() / ".ccache-statistics";
}

// ccache expands variables in its settings.
std::string literal(const fs::path& path) {
  return replace_all(path.string(), "$", "$$");
}

}  // namespace

Environment ccache_environment(const AgentSpec& spec, const JobPaths& paths) {
  const auto path = spec.environment.find("PATH");
  if (spec.ccache_size.empty() || path == spec.environment.end()) return {};
  const auto program = find_program("ccache", path->second);
  if (!program) return {};
  Environment environment{{"CCACHE_STATSLOG", statistics_log(paths).string()}};
  for (const auto* language : {"C", "CXX", "CUDA", "HIP"}) {
    environment.emplace(fmt::format("CMAKE_{}_COMPILER_LAUNCHER", language), program->string());
  }
  return environment;
}

Result<> configure_ccache(const AgentSpec& spec, const JobPaths& paths) {
  if (spec.ccache_size.empty()) return {};
  // The umask lets the jobs' group share the cache where the file system cannot map its owner.
  std::string settings = fmt::format(
      "cache_dir = {}\ntemporary_dir = {}\nmax_size = {}\numask = 002\n", literal(paths.ccache()),
      literal(paths.home() / ".cache/ccache-temporary"), spec.ccache_size);
  // Without the sandbox each job has another path, which must not count in the hash.
  if (!spec.sandbox.enabled) {
    settings += fmt::format("base_dir = {}\nhash_dir = false\n", literal(paths.home()));
  }
  const fs::path file = paths.home() / ".config/ccache/ccache.conf";
  TRY(make_folders(file.parent_path()));
  return write_file(file, settings);
}

std::optional<std::string> ccache_report(const JobPaths& paths) {
  std::error_code ignored;
  if (!fs::is_regular_file(statistics_log(paths), ignored)) return std::nullopt;
  long hits = 0;
  long misses = 0;
  std::ifstream log(statistics_log(paths));
  for (std::string line; std::getline(log, line);) {
    if (line == "direct_cache_hit" || line == "preprocessed_cache_hit") ++hits;
    if (line == "cache_miss") ++misses;
  }
  return fmt::format("ccache: {} hits, {} misses", hits, misses);
}

}  // namespace gpu_runner
