// A job's folders, as the job sees them and as the host does.
#pragma once

#include <vector>

#include "agent/process/spec.hpp"

namespace gpu_runner {

// In the sandbox every job sees the same paths, which is what lets ccache hit. Without it the two
// views are the same.
class JobPaths {
 public:
  struct Mapping {
    enum class Life { job, cache, borrowed_cache };

    fs::path host;
    fs::path job;
    // A cache outlives the job, and is shared by the jobs of one repository and trust level.
    // A borrowed one is of a higher level, and read-only.
    Life life = Life::job;
  };

  explicit JobPaths(const AgentSpec& spec);

  // The host folder that holds all that the job can write and that ends with it.
  [[nodiscard]] static fs::path tree_of(const fs::path& job_folder) { return job_folder / "tree"; }

  [[nodiscard]] const std::vector<Mapping>& mappings() const { return mappings_; }

  [[nodiscard]] const fs::path& home() const { return home_; }
  [[nodiscard]] fs::path work() const { return home_ / "work"; }
  [[nodiscard]] fs::path workspace() const { return work() / repository_ / repository_; }
  [[nodiscard]] fs::path temp() const { return work() / "_temp"; }
  [[nodiscard]] fs::path actions() const { return work() / "_actions"; }
  // What TMPDIR should name.
  [[nodiscard]] const fs::path& system_temp() const { return system_temp_; }
  [[nodiscard]] const fs::path& tool_cache() const { return tool_cache_; }
  [[nodiscard]] const fs::path& ccache() const { return ccache_; }
  // Empty unless the job is of a pull request.
  [[nodiscard]] const fs::path& branch_ccache() const { return branch_ccache_; }
  // For the shims of compilers.
  [[nodiscard]] const fs::path& compilers() const { return compilers_; }

 private:
  fs::path map(const fs::path& host, const fs::path& job, Mapping::Life life);

  bool sandboxed_;
  std::vector<Mapping> mappings_;
  std::string repository_;
  fs::path home_;
  fs::path system_temp_;
  fs::path tool_cache_;
  fs::path ccache_;
  fs::path branch_ccache_;
  fs::path compilers_;
};

// A folder name that only the jobs of this one's repository have.
[[nodiscard]] std::string repository_key(const Job& job);

// The jobs' user, and the folder in which the sandbox shows what the node provides.
constexpr std::string_view sandbox_user = "runner";
constexpr std::string_view sandbox_home = "/home/runner";
constexpr std::string_view sandbox_provided = "/home/.gpu-runner";

}  // namespace gpu_runner
