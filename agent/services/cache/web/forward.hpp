// Passes calls on to the forge's results service, which shares its address with the caches.
#pragma once

#include <string>

#include "agent/services/cache/web/call.hpp"

namespace gpu_runner::actions_cache {

struct Forge {
  // Empty where there is no forge.
  std::string results_url;
  std::string ca_pem;
  bool refuses_newer_artifacts = false;
};

// Only Twirp calls pass. The files themselves go straight to the URLs that the forge signs.
[[nodiscard]] Answer forward(Call& call, const Forge& forge);

}  // namespace gpu_runner::actions_cache
