// NVIDIA's fabric manager, the service without which no GPU behind an NVSwitch computes.
#pragma once

namespace gpu_runner::health {

class FabricManager {
 public:
  // Whether this kernel drives NVSwitches and the service is known not to run. That cannot be known
  // where the host's processes are hidden, as in most containers.
  [[nodiscard]] bool is_missing();

 private:
  // Where it was last seen, which spares a search.
  int id_ = 0;
};

}  // namespace gpu_runner::health
