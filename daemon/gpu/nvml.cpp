#include "daemon/gpu/nvml.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <future>
#include <thread>
#include <tuple>

#include "daemon/gpu/model.hpp"
#include "daemon/gpu/nvml_api.hpp"
#include "daemon/gpu/nvml_layout.hpp"
#include "support/files.hpp"
#include "support/process.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner {
namespace {

using nvml::call;
using nvml::Status;

constexpr const char* library_name = "libnvidia-ml.so.1";
constexpr const char* control_node = "/dev/nvidiactl";
constexpr const char* memory_node = "/dev/nvidia-uvm";

// The library is never unloaded: a call that hangs is still inside it.
Result<nvml::Api> load_library() {
  void* library = ::dlopen(library_name, RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return fail("{}", ::dlerror());
  nvml::Api api;
  nvml::for_each_function(api, [&]<typename Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(library, symbol));
  });
  return api;
}

std::string explain(const nvml::Api& api, Status status) {
  switch (status) {
    case Status::no_permission:
      return "no permission; check the modes of /dev/nvidia* and the container's devices";
    case Status::driver_not_loaded:
      return "the driver is not loaded; see what nvidia-smi says";
    case Status::function_not_found:
      return fmt::format("{} lacks a function; update the driver", library_name);
    case Status::version_mismatch:
      return "the driver and its library differ in version; reboot to finish the driver's update";
    default:
      const char* text = api.error_string == nullptr ? "unknown" : api.error_string(status);
      return fmt::format("{} (NVML error {})", text, static_cast<unsigned>(status));
  }
}

Result<> check(const nvml::Api& api, Status status) {
  if (status == Status::success) return {};
  return fail("{}", explain(api, status));
}

Result<Gpu> read_card(const nvml::Api& api, nvml::Device device) {
  nvml::PciInfo pci{};
  std::array<char, nvml::text_size + 1> name{};
  std::array<char, nvml::text_size + 1> uuid{};
  TRY(check(api, call(api.pci_info, device, &pci)));
  TRY(check(api, call(api.name, device, name.data(), nvml::text_size)));
  TRY(check(api, call(api.uuid, device, uuid.data(), nvml::text_size)));
  Gpu gpu{.vendor = Vendor::nvidia,
          .model = model_of_name(name.data()),
          .name = name.data(),
          .pci = address_of(pci),
          .uuid = uuid.data()};

  // GPUs that share the host's memory report none, and under WSL there are no minor numbers.
  if (nvml::Memory memory{}; call(api.memory, device, &memory) == Status::success) {
    gpu.memory_bytes = memory.total;
  }
  if (unsigned minor = 0; call(api.minor_number, device, &minor) == Status::success) {
    gpu.devices = {fmt::format("/dev/nvidia{}", minor), control_node, memory_node,
                   "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"};
  }
  return gpu;
}

Result<> add_card(const nvml::Api& api, unsigned index, FoundGpus& found,
                  std::vector<CardLink>& links) {
  nvml::Device device = nullptr;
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

FoundGpus no_gpus(std::string_view reason) {
  return {.warnings = {fmt::format("NVIDIA GPUs are left out: {}", reason)}};
}

FoundGpus read_gpus(const nvml::Api& api) {
  unsigned count = 0;
  if (const auto counted = check(api, call(api.device_count, &count)); !counted) {
    return no_gpus(counted.error().message);
  }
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

// After a boot, the first CUDA program makes this node through a setuid helper. A job cannot.
void provide_memory_node(FoundGpus& found, std::chrono::milliseconds timeout) {
  if (!path_exists(control_node) || path_exists(memory_node)) return;
  const Command command{{"nvidia-modprobe", "-u", "-c", "0"}, current_environment(), "/"};
  std::ignore = run_program(command, std::chrono::ceil<std::chrono::seconds>(timeout));
  if (path_exists(memory_node)) return;
  found.warnings.push_back(
      fmt::format("{} is missing, and CUDA in a job cannot create it; run nvidia-modprobe -u -c 0",
                  memory_node));
}

FoundGpus ask_driver(const nvml::Api& api) {
  if (const auto ready = check(api, call(api.init)); !ready) return no_gpus(ready.error().message);
  FoundGpus found = read_gpus(api);
  // Whoever keeps the driver open stands in the way of a GPU's reset.
  call(api.shutdown);
  return found;
}

}  // namespace

FoundGpus find_nvidia_gpus(std::chrono::milliseconds timeout) {
  const auto api = load_library();
  if (!api) return path_exists(control_node) ? no_gpus(api.error().message) : FoundGpus();

  std::packaged_task<FoundGpus(const nvml::Api&)> task(ask_driver);
  auto answer = task.get_future();
  std::thread thread(std::move(task), *api);
  if (answer.wait_for(timeout) == std::future_status::timeout) {
    thread.detach();
    return no_gpus(
        fmt::format("the driver did not answer within {}; look for Xid errors in dmesg, or raise "
                    "node.driver_timeout",
                    describe_duration(timeout)));
  }
  thread.join();
  FoundGpus found = answer.get();
  if (!found.gpus.empty()) provide_memory_node(found, timeout);
  return found;
}

}  // namespace gpu_runner
