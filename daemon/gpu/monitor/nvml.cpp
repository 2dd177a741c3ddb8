#include "daemon/gpu/monitor/nvml.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <tuple>

#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::health::nvml {
namespace {

struct Library {
  Api api;
  // Empty until it is loaded.
  std::string path;
  ino_t inode = 0;
  bool initialised = false;
};

ino_t inode_of(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

Result<> load(Library& library) {
  void* handle = ::dlopen(library_name, RTLD_LAZY | RTLD_LOCAL);
  link_map* map = nullptr;
  if (handle == nullptr || ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    return fail("the driver's library cannot be loaded: {}", ::dlerror());
  }
  for_each_function(library.api, [&]<typename Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(handle, symbol));
  });
  library.path = map->l_name;
  library.inode = inode_of(library.path);
  return {};
}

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

// The function's number is only in the text, which ends with it.
std::string address_of(const PciInfo& pci) {
  const std::string_view text(pci.bus_id.begin(), std::ranges::find(pci.bus_id, '\0'));
  const auto function = parse_integer(text.substr(text.rfind('.') + 1)).value_or(0);
  return pci_address(pci.domain, pci.bus, pci.device, static_cast<unsigned>(function));
}

// Those that are up. None from a card or a driver that knows nothing of NVLink.
std::vector<CardLink> read_links(const Api& api, Device device, const Gpu& card) {
  std::vector<CardLink> links;
  for (unsigned link = 0; link < most_links; ++link) {
    Enabled state{};
    if (call(api.link_state, device, link, &state) != Status::success) continue;
    if (state != Enabled::yes) continue;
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

// Nothing unless the card is in MIG mode.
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

Result<Gpu> read_card(const Api& api, Device device) {
  PciInfo pci{};
  std::array<char, text_size + 1> name{};
  std::array<char, text_size + 1> uuid{};
  TRY(check(api, call(api.pci_info, device, &pci)));
  TRY(check(api, call(api.name, device, name.data(), text_size)));
  TRY(check(api, call(api.uuid, device, uuid.data(), text_size)));
  Gpu gpu{.vendor = Vendor::nvidia,
          .model = model_of_name(name.data()),
          .name = name.data(),
          .pci = address_of(pci),
          .uuid = uuid.data()};

  // GPUs that share the host's memory report none, and under WSL there are no minor numbers.
  if (Memory memory{}; call(api.memory, device, &memory) == Status::success) {
    gpu.memory_bytes = memory.total;
  }
  if (unsigned minor = 0; call(api.minor_number, device, &minor) == Status::success) {
    gpu.devices = {fmt::format("/dev/nvidia{}", minor), control_node, unified_memory_node};
  }
  if (unsigned node = 0; call(api.memory_node, device, &node) == Status::success) {
    gpu.memory_node = static_cast<int>(node);
  }
  return gpu;
}

Result<> add_card(const Api& api, unsigned index, FoundGpus& found, std::vector<CardLink>& links) {
  Device device = nullptr;
  TRY(check(api, call(api.device_at, index, &device)));
  TRY_ASSIGN(const Gpu card, read_card(api, device));
  if (const auto instances = read_mig_instances(api, device, card, found.warnings)) {
    found.gpus.insert(found.gpus.end(), instances->begin(), instances->end());
    return {};
  }
  found.gpus.push_back(card);
  const auto own = read_links(api, device, card);
  links.insert(links.end(), own.begin(), own.end());
  return {};
}

// Whether open_library() got as far as loading it.
bool is_library_loaded() {
  return ::dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

}  // namespace

Result<const Api*> open_library() {
  static std::mutex mutex;
  static Library library;
  const std::scoped_lock lock(mutex);
  if (library.path.empty()) TRY(load(library));
  if (inode_of(library.path) != library.inode) std::_Exit(EXIT_SUCCESS);
  if (library.initialised) return &library.api;
  TRY(check(library.api, call(library.api.init)));
  library.initialised = true;
  return &library.api;
}

Result<> check(const Api& api, Status status) {
  switch (status) {
    case Status::success:
      return {};
    case Status::no_permission:
      return fail("no permission; check the modes of /dev/nvidia* and the container's devices");
    case Status::driver_not_loaded:
      return fail("the driver is not loaded; see what nvidia-smi says");
    case Status::function_not_found:
      return fail("{} lacks a function; update the driver", library_name);
    case Status::version_mismatch:
      return fail(
          "the driver and its library differ in version; reboot to finish the driver's update");
    default:
      const char* text = api.error_string == nullptr ? "unknown" : api.error_string(status);
      return fail("{} (NVML error {}); see what nvidia-smi says", text,
                  static_cast<unsigned>(status));
  }
}

Result<FoundGpus> list_gpus() {
  const auto opened = open_library();
  if (!opened && !is_library_loaded() && !path_exists(control_node)) return FoundGpus();
  TRY(opened);
  const Api& api = **opened;
  unsigned count = 0;
  TRY(check(api, call(api.device_count, &count)));
  FoundGpus found;
  std::vector<CardLink> links;
  for (unsigned index = 0; index < count; ++index) {
    if (const auto added = add_card(api, index, found, links); !added) {
      found.warnings.push_back(
          fmt::format("NVIDIA GPU {} is left out: {}", index, added.error().message));
    }
  }
  join_cards(found.gpus, links);
  std::ranges::sort(found.gpus, {},
                    [](const Gpu& gpu) { return std::tie(gpu.pci, gpu.partition); });
  return found;
}

}  // namespace gpu_runner::health::nvml
