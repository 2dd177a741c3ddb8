#include "agent/container/gate/host/container_process.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "support/folder_access.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

constexpr std::string_view nvidia_node = "/dev/nvidia";
constexpr std::string_view render_node = "/dev/dri/renderD";

// One GPU's own, not one that all share.
bool is_gpu_node(std::string_view path) {
  return std::ranges::any_of(std::array{nvidia_node, render_node}, [path](std::string_view start) {
    return path.starts_with(start) && parse_integer(path.substr(start.size()));
  });
}

// Reads only names, and no link leads out of the container.
void add_gpu_nodes(const Fd& root, const std::string& folder, std::set<std::string>& nodes) {
  const Fd opened = open_resolving(root.get(), folder.c_str(), O_PATH | O_DIRECTORY,
                                   RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
  for (const auto& name : list_folder(fmt::format("/proc/self/fd/{}", opened.get()))) {
    std::string path = fmt::format("{}/{}", folder, name);
    if (is_gpu_node(path)) nodes.insert(std::move(path));
  }
}

std::string listed(const std::set<std::string>& nodes) {
  return nodes.empty() ? "none" : join({nodes.begin(), nodes.end()}, ", ");
}

}  // namespace

std::optional<ContainerProcess> find_container_process(std::string_view container, pid_t id) {
  Fd process = id > 0 ? open_process(id) : Fd();
  if (!process || !runs_in(container, id)) return std::nullopt;
  return ContainerProcess{id, std::move(process)};
}

bool has_ended(const Fd& process) {
  return is_readable(process.get());
}

// Both engines name a container's cgroup by its id.
bool runs_in(std::string_view container, pid_t id) {
  return contains(read_file(fmt::format("/proc/{}/cgroup", id)).value_or(""), container);
}

Result<> check_gpu_nodes(const ContainerProcess& container, const std::vector<LeasedGpu>& gpus) {
  const std::string root_link = fmt::format("/proc/{}/root", container.id);
  const auto root = open_file(root_link, O_PATH);
  if (!root) return {};
  std::set<std::string> leased;
  for (const auto& gpu : gpus) {
    std::ranges::copy_if(gpu.devices, std::inserter(leased, leased.end()), is_gpu_node);
  }
  std::set<std::string> held;
  add_gpu_nodes(*root, "/dev", held);
  // NVIDIA's tools add a GPU's render node for graphics, which a lease does not list.
  const auto is_nvidia = [](const std::string& node) { return node.starts_with(nvidia_node); };
  if (std::ranges::none_of(leased, is_nvidia)) add_gpu_nodes(*root, "/dev/dri", held);
  // A process loses its root a moment before it counts as ended.
  if (held == leased || !path_exists(root_link) || has_ended(container.process)) return {};
  return fail(
      "the container was stopped because its GPUs ({}) are not those that it was given ({}); check "
      "the engine's hooks and default devices",
      listed(held), listed(leased));
}

}  // namespace gpu_runner::gate
