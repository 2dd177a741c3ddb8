// The submodules that a commit names.
#pragma once

#include <string>
#include <vector>

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

struct Submodule {
  std::string name;
  // From the top of the repository above it.
  std::string path;
  std::string commit;
  // As .gitmodules has it.
  std::string url;
  // Whether it asks for a depth of 1.
  bool shallow = false;
  // "none" or the like; may be empty.
  std::string update;
};

// Those of a finished checkout. No name or path leads out of its folder, or into that of another
// submodule.
[[nodiscard]] Result<std::vector<Submodule>> list_submodules(const CheckoutSettings& settings);

// A URL that starts with "./" or "../" starts at `base`. Others stay as they are.
[[nodiscard]] Result<std::string> resolve_submodule_url(std::string base, std::string_view url);

}  // namespace gpu_runner
