#include "daemon/app/web/snapshot.hpp"

#include <unistd.h>

#include "daemon/app/control.hpp"
#include "daemon/gpu/health/watch.hpp"
#include "support/host.hpp"
#include "support/version.hpp"

namespace gpu_runner::web {
namespace {

std::string name_of(const Node& node) {
  if (!node.settings().node.name.empty()) return node.settings().node.name;
  return host_name();
}

Value or_null(const std::optional<std::int64_t>& number) {
  return number ? Value(*number) : Value();
}

Array with_readings(Node& node, const Array& described) {
  Array gpus;
  for (const Value& entry : described) {
    const std::uint64_t memory = node.machine().gpus.at(gpus.size()).memory_bytes;
    const health::GpuReading& reading = node.poller().health().gpu_states.at(gpus.size()).reading;
    Object gpu = entry.object();
    gpu.merge({{"memory_bytes", memory > 0 ? Value(memory) : Value()},
               {"used_memory_bytes", or_null(reading.used_memory)},
               {"busy_percent", or_null(reading.busy_percent)}});
    gpus.emplace_back(std::move(gpu));
  }
  return gpus;
}

}  // namespace

Value take_snapshot(Node& node, const std::vector<std::unique_ptr<Source>>& sources) {
  const Value status = describe_node(node, sources);
  Array pools;
  for (const Pool& pool : node.pools()) {
    pools.emplace_back(pool.name);
  }
  Object snapshot = status.object();
  snapshot.merge({{"name", name_of(node)},
                  {"version", version()},
                  {"time", to_rfc3339(now())},
                  {"pools", std::move(pools)},
                  {"gpus", with_readings(node, status["gpus"].array())}});
  return snapshot;
}

}  // namespace gpu_runner::web
