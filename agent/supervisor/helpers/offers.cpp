#include "agent/supervisor/helpers/offers.hpp"

#include "agent/contract/spec_files.hpp"
#include "agent/services/cache/service.hpp"

namespace gpu_runner::actions_cache {

Result<int> offer(const HostSpec& spec, const Sandbox& sandbox,
                  std::vector<SideService>& services) {
  if (!spec.cache.needs_service()) return 0;
  TRY_ASSIGN(LoopbackListener listener, sandbox.listen());
  const auto run = [&spec, port = listener.port](const Fd& socket, const Fd& job) {
    return serve(spec, port, socket, job);
  };
  services.push_back(
      {std::move(listener.socket), run, {proxies_descriptor, cache_token_descriptor}});
  return listener.port;
}

}  // namespace gpu_runner::actions_cache
