#include "daemon/gpu/monitor/fabric_manager.hpp"

#include <string_view>

#include "daemon/gpu/monitor/reading.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::health {

bool FabricManager::is_missing() {
  // The kernel keeps 15 characters of a name.
  constexpr std::string_view its_name = "nv-fabricmanage";
  if (list_folder("/proc/driver/nvidia-nvswitch/devices").empty()) return false;
  if (process_with_name(id_).name == its_name) return false;
  bool sees_the_host = false;
  for (const auto& entry : list_folder("/proc")) {
    const auto id = parse_integer(entry);
    if (!id) continue;
    const GpuProcess process = process_with_name(static_cast<int>(*id));
    if (process.name == its_name) {
      id_ = process.id;
      return false;
    }
    sees_the_host = sees_the_host || process.name == "kthreadd";
  }
  return sees_the_host;
}

}  // namespace gpu_runner::health
