// Keeps the results of calls in ccache's storage, on the node and in the fleet.
//
// ccache never sees the compiler's call, so none of its rewriting, guessing or failing can reach a
// build. It is asked to compile a file that holds the key, with a compiler that does nothing, and
// takes the packed result for the object.
#pragma once

#include <optional>

#include "agent/common/ccache.hpp"
#include "agent/worker/ccache/programs/program.hpp"

namespace gpu_runner::ccache {

struct Outputs {
  std::string object;
  std::string dependencies;
  std::string out;
  std::string err;
};

class Store {
 public:
  // `folder` is the launcher's, and `scratch` this call's.
  Store(const LauncherSettings& settings, const fs::path& folder, fs::path scratch);

  [[nodiscard]] std::optional<Outputs> get(const std::string& key) const;
  [[nodiscard]] Result<> put(const std::string& key, const Outputs& outputs) const;

 private:
  [[nodiscard]] Result<> run_ccache(const std::string& key, const char* mode) const;

  fs::path scratch_;
  Words words_;
  Environment environment_;
};

}  // namespace gpu_runner::ccache
