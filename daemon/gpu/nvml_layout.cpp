#include "daemon/gpu/nvml_layout.hpp"

#include <algorithm>
#include <array>

#include "daemon/gpu/pci.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::nvml {
namespace {

constexpr const char* minors_file = "/proc/driver/nvidia-caps/mig-minors";

// Each line of the file names a capability and the minor number of its node.
std::optional<std::string> capability_node(const std::vector<std::string>& minors,
                                           const std::string& name) {
  for (const std::string& line : minors) {
    if (!line.starts_with(name + " ")) continue;
    const auto minor = parse_integer(trim(std::string_view(line).substr(name.size())));
    if (minor) return fmt::format("/dev/nvidia-caps/nvidia-cap{}", *minor);
  }
  return std::nullopt;
}

// An instance is opened through its card's nodes and two of its own. Says whether both are known.
bool add_capability_nodes(const Api& api, Device card, Device instance, Gpu& gpu) {
  unsigned minor = 0;
  unsigned gpu_instance = 0;
  unsigned compute_instance = 0;
  if (call(api.gpu_instance_id, instance, &gpu_instance) != Status::success) return false;
  gpu.gpu_instance = static_cast<int>(gpu_instance);
  if (call(api.minor_number, card, &minor) != Status::success ||
      call(api.compute_instance_id, instance, &compute_instance) != Status::success) {
    return false;
  }
  const auto minors = split(read_file(minors_file, mib).value_or(""), '\n');
  const auto prefix = fmt::format("gpu{}/gi{}/", minor, gpu_instance);
  const auto outer = capability_node(minors, prefix + "access");
  const auto inner =
      capability_node(minors, fmt::format("{}ci{}/access", prefix, compute_instance));
  if (!outer || !inner) return false;
  gpu.devices.insert(gpu.devices.end(), {*outer, *inner});
  return true;
}

// "NVIDIA A100-SXM4-40GB MIG 1g.5gb+me" gives "1g.5gb.me", which can be part of a label.
std::string profile_of(std::string_view name) {
  const auto at = name.rfind("MIG ");
  if (at == std::string_view::npos) return "mig";
  return replace_all(to_lower(trim(name.substr(at + 4))), "+", ".");
}

std::optional<Gpu> read_instance(const Api& api, Device instance, const Gpu& card) {
  std::array<char, text_size + 1> name{};
  std::array<char, text_size + 1> uuid{};
  if (call(api.name, instance, name.data(), text_size) != Status::success ||
      call(api.uuid, instance, uuid.data(), text_size) != Status::success) {
    return std::nullopt;
  }
  Gpu gpu = card;
  gpu.name = name.data();
  gpu.uuid = uuid.data();
  gpu.parent_uuid = card.uuid;
  gpu.profile = profile_of(gpu.name);
  Memory memory{};
  gpu.memory_bytes = call(api.memory, instance, &memory) == Status::success ? memory.total : 0;
  return gpu;
}

}  // namespace

// The function's number is only in the text, which ends with it.
std::string address_of(const PciInfo& pci) {
  const std::string_view text(pci.bus_id.begin(), std::ranges::find(pci.bus_id, '\0'));
  const auto function = parse_integer(text.substr(text.rfind('.') + 1)).value_or(0);
  return pci_address(pci.domain, pci.bus, pci.device, static_cast<unsigned>(function));
}

std::vector<CardLink> read_links(const Api& api, Device device, const Gpu& card) {
  std::vector<CardLink> links;
  for (unsigned link = 0; link < most_links; ++link) {
    LinkState state{};
    if (call(api.link_state, device, link, &state) != Status::success) continue;
    if (state != LinkState::up) continue;
    LinkEnd end{};
    PciInfo pci{};
    if (call(api.link_end, device, link, &end) == Status::success && end == LinkEnd::nvswitch) {
      links.push_back({Fabric::nvswitch, card.pci, ""});
    } else if (call(api.link_pci_info, device, link, &pci) == Status::success) {
      links.push_back({Fabric::nvlink, card.pci, address_of(pci)});
    }
  }
  return links;
}

std::optional<std::vector<Gpu>> read_mig_instances(const Api& api, Device device, const Gpu& card,
                                                   std::vector<std::string>& warnings) {
  unsigned mode = 0;
  unsigned pending = 0;
  if (call(api.mig_mode, device, &mode, &pending) != Status::success || mode != mig_enabled) {
    return std::nullopt;
  }
  unsigned places = 0;
  if (call(api.most_mig_devices, device, &places) != Status::success) places = 0;
  std::vector<Gpu> instances;
  for (unsigned place = 0; place < places; ++place) {
    Device instance = nullptr;
    if (call(api.mig_device_at, device, place, &instance) != Status::success) continue;
    auto gpu = read_instance(api, instance, card);
    if (!gpu) {
      warnings.push_back(fmt::format(
          "MIG instance {} of GPU {} is left out: the driver does not name it", place, card.pci));
      continue;
    }
    gpu->partition = static_cast<int>(place);
    if (!add_capability_nodes(api, device, instance, *gpu)) {
      warnings.push_back(fmt::format("{} does not list {}, so a sandboxed job cannot open it",
                                     minors_file, gpu->uuid));
    }
    instances.push_back(std::move(*gpu));
  }
  if (instances.empty()) {
    warnings.push_back(fmt::format(
        "NVIDIA GPU {} is left out: it is in MIG mode without instances; make some with "
        "nvidia-smi mig -cgi PROFILE -C, or switch MIG off",
        card.pci));
  }
  return instances;
}

}  // namespace gpu_runner::nvml
