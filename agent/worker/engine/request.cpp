#include "agent/worker/engine/request.hpp"

#include <fmt/format.h>
#include <grp.h>

#include <algorithm>
#include <set>

#include "agent/common/engine/interface.hpp"
#include "agent/common/system/mounts.hpp"
#include "agent/common/system/ulimits.hpp"
#include "agent/contract/paths.hpp"
#include "agent/engine/instance.hpp"
#include "agent/worker/container/api/exec.hpp"
#include "agent/worker/container/api/lifetime.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::engine {
namespace {

using container::append;
using Gpus = std::vector<LeasedGpu>;

constexpr std::string_view nvidia_hook = "nvidia-container-runtime-hook";
// For NVIDIA's toolkit: the driver's libraries and shared nodes, without a GPU.
constexpr const char* no_device = "none";

bool is_gpu_device(const std::string& name, const JobResources& resources) {
  const auto uses_it = [&](const LeasedGpu& gpu) {
    return std::ranges::count(gpu.devices, name) > 0;
  };
  const bool is_cdi_name = !name.starts_with('/') && contains(name, "gpu=");
  return is_cdi_name || name == "/dev/kfd" || is_within(name, "/dev/dri") ||
         name.starts_with("/dev/nvidia") || std::ranges::any_of(resources.gpus, uses_it);
}

bool is_real_nvidia(const LeasedGpu& gpu) {
  return gpu.vendor == "nvidia" && !gpu.devices.empty() && (!gpu.uuid.empty() || gpu.pci.empty());
}

// How a request asks for GPUs.
struct Wish {
  std::set<std::string> ways;
  // Numbers or UUIDs, where it names some.
  std::vector<std::string> names;
  // Those of `--gpus capabilities=`, which choose among the driver's libraries.
  std::set<std::string> capabilities;
};

void take_device_requests(CreateRequest& request, Wish& wish) {
  Array others;
  for (const auto& each : request.host["DeviceRequests"].array()) {
    const auto ids = each["DeviceIDs"].strings();
    if (each["Driver"].string() == "cdi" && !contains(join(ids, " "), "gpu=")) {
      others.push_back(each);
      continue;
    }
    wish.ways.insert("--gpus");
    for (const auto& id : ids) {
      wish.names.push_back(id.substr(id.find('=') + 1));
    }
    for (std::int64_t number = 0; number < std::min<std::int64_t>(each["Count"].integer(), 1024);
         ++number) {
      wish.names.push_back(std::to_string(number));
    }
    for (const auto& list : each["Capabilities"].array()) {
      std::ranges::copy(list.strings(), std::inserter(wish.capabilities, wish.capabilities.end()));
    }
  }
  wish.capabilities.erase("gpu");
  request.host.set("DeviceRequests", std::move(others));
}

Result<> take_devices(CreateRequest& request, const JobShare& share, Wish& wish) {
  const JobResources& resources = share.spec.resources;
  const Value asked = request.host["Devices"];
  request.host.set("Devices", Array());
  for (const auto& each : asked.array()) {
    const std::string& name = each["PathOnHost"].string();
    const auto is_pools = [&](const std::string& device) { return is_within(device, name); };
    if (is_gpu_device(name, resources)) {
      wish.ways.insert("--device");
    } else if (name == "/dev/mem") {
      // Old ROCm examples have it, and nothing reads it.
      append(request.host, "Binds", "/dev/null:/dev/mem");
    } else if (share.is_own && name.starts_with('/') && !path_exists(name)) {
      return bad_input("{}this job has no device {}; add it to the pool's devices", refusal_mark,
                       name);
    } else if (each["PathInContainer"].string() != name ||
               std::ranges::none_of(resources.devices, is_pools)) {
      append(request.host, "Devices", each);
    }
  }
  return {};
}

Result<Wish> take_wish(CreateRequest& request, const JobShare& share) {
  Wish wish;
  take_device_requests(request, wish);
  TRY(take_devices(request, share, wish));
  const std::string runtime = request.host["Runtime"].string();
  if (runtime == "nvidia" || runtime == "amd") {
    wish.ways.insert("--runtime " + runtime);
    request.host.set("Runtime", "");
  }
  for (const auto& rule : request.host["DeviceCgroupRules"].strings()) {
    // The major numbers of DRM and of NVIDIA.
    if (rule.starts_with("c 226:") || rule.starts_with("c 195:"))
      wish.ways.insert("--device-cgroup-rule");
  }
  request.host.set("DeviceCgroupRules", {});
  for (const char* name : {"NVIDIA_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES"}) {
    const std::string value = request.variables[name];
    // An image's own value counts only where the engine calls a vendor's tools unasked.
    if (share.is_own && share.toolkit == Toolkit::none && value.empty()) {
      request.variables.erase(name);
      continue;
    }
    request.variables[name] = "void";
    if (value.empty() || value == "void" || value == "none") continue;
    if (wish.ways.empty()) wish.names = split(value, ',');
    wish.ways.insert(name);
  }
  return wish;
}

// Gives their numbers. A name that is none of the job's was written for another machine, and means
// all.
std::vector<std::size_t> choose(const Gpus& all, const std::vector<std::string>& names) {
  std::vector<std::size_t> chosen;
  for (std::size_t number = 0; number < all.size(); ++number) {
    const auto is_this = [&](const auto& name) {
      return name == std::to_string(number) || name == all[number].uuid;
    };
    if (names.empty() || std::ranges::any_of(names, is_this)) chosen.push_back(number);
  }
  return names.empty() || chosen.size() == names.size() ? chosen : choose(all, {});
}

// The nodes of GPUs on demand come and go in their folders. AMD's links to them are in a folder
// too, and NVIDIA's are made when a process opens the driver.
void bind_gpu_folders(CreateRequest& request, const std::vector<std::size_t>& numbers) {
  for (const std::size_t number : numbers) {
    const std::string folder = fmt::format("{}/{}", sandbox_gpus, number);
    container::add_bind(request.host, folder, folder, "ro");
  }
  if (!numbers.empty() && is_folder("/dev/dri"))
    container::add_bind(request.host, "/dev/dri", "/dev/dri", "ro");
}

template <typename Describe>
std::string list_of(const Gpus& gpus, Describe describe, std::string_view separator = ",") {
  return join(texts_of(gpus, describe), separator);
}

// A container holds only its own GPUs, so they are numbered from zero there. A value that a step
// only passed on is the job's, and goes; one that it chose itself stays.
void set_gpu_variables(CreateRequest& request, const JobShare& share, const Gpus& gpus) {
  const Environment& outside = share.spec.environment;
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
    const auto jobs = outside.find(name);
    const auto given = request.variables.find(name);
    if (jobs != outside.end() && given != request.variables.end() && *given == *jobs)
      request.variables.erase(given);
  }
  if (gpus.empty()) return;
  const std::string uuids = list_of(gpus, &LeasedGpu::uuid);
  const bool sees_all =
      !share.is_own && request.host["Privileged"].boolean() && !gpus.front().uuid.empty();
  if (gpus.front().vendor == "nvidia") {
    const auto number = [&](const LeasedGpu& gpu) { return std::to_string(&gpu - gpus.data()); };
    if (!gpus.front().uuid.empty()) request.variables["NVIDIA_VISIBLE_DEVICES"] = uuids;
    if (share.spec.on_demand.enabled) request.variables["NVIDIA_VISIBLE_DEVICES"] = no_device;
    request.variables.emplace("CUDA_VISIBLE_DEVICES", sees_all ? uuids : list_of(gpus, number));
  } else if (sees_all) {
    request.variables.emplace("ROCR_VISIBLE_DEVICES", uuids);
  }
  for (const char* name : {"CUDA_DEVICE_ORDER", "GPU_RUNNER_POOL", "GPU_RUNNER_GPU_COUNT",
                           "GPU_RUNNER_GPUS", "NCCL_MNNVL_ENABLE"}) {
    if (const auto found = outside.find(name); found != outside.end())
      request.variables.insert(*found);
  }
}

Result<> request_nvidia(CreateRequest& request, const JobShare& share, const Gpus& gpus,
                        const Wish& wish) {
  if (std::ranges::none_of(gpus, is_real_nvidia)) return {};
  if (share.toolkit == Toolkit::none) {
    return fail("{}: a container with an NVIDIA GPU needs NVIDIA's container toolkit; install it",
                no_engine_mark);
  }
  const bool by_cdi = share.toolkit == Toolkit::cdi;
  auto names =
      split(share.spec.on_demand.enabled ? no_device : list_of(gpus, &LeasedGpu::uuid), ',');
  for (std::string& name : names) {
    name.insert(0, by_cdi ? "nvidia.com/gpu=" : "");
  }
  Object asked{{"Driver", by_cdi ? "cdi" : "nvidia"}, {"DeviceIDs", names}};
  Array capabilities{"gpu"};
  capabilities.insert(capabilities.end(), wish.capabilities.begin(), wish.capabilities.end());
  if (!by_cdi) asked.set("Capabilities", Array(1, Value(std::move(capabilities))));
  // Podman calls the hook for every container, and that reads NVIDIA_VISIBLE_DEVICES.
  if (by_cdi || share.kind == Kind::docker)
    append(request.host, "DeviceRequests", std::move(asked));
  return {};
}

// A limit of zero or less is none.
void set_smaller(Object& host, const char* field, std::int64_t limit) {
  const std::int64_t asked = host[field].integer();
  if (limit > 0 && (asked <= 0 || asked > limit)) host.set(field, limit);
}

void set_list(CreateRequest& request, const char* field, const std::vector<int>& numbers,
              const JobShare& share) {
  if (numbers.empty()) return;
  if (!request.host[field].string().empty())
    request.warnings.push_back(fmt::format("{} is replaced by the job's own", field));
  request.host.set(field, share.is_own ? "" : fmt::format("{}", fmt::join(numbers, ",")));
}

// No container can exceed its engine's hard limits, and `--ulimit memlock=-1` would fail its start.
void fit_ulimits(Object& host, const JobShare& share) {
  std::vector<Ulimit> usual = share.spec.resources.ulimits;
  // Beside other ulimits, Podman would set this one higher than it may.
  if (share.kind == Kind::podman) usual.insert(usual.begin(), {"nproc", 1 << 22});
  Object by_name;
  for (const auto& [name, value] : usual) {
    by_name.set(name, Object{{"Name", name}, {"Soft", value}, {"Hard", value}});
  }
  for (const auto& each : host["Ulimits"].array()) {
    by_name.set(each["Name"].string(), each);
  }
  Array limits;
  for (const auto& [name, limit] : by_name) {
    const auto lowered = [&name, &limit](const char* bound) {
      return attainable({name, limit[bound].integer()}).value;
    };
    limits.emplace_back(
        Object{{"Name", name}, {"Soft", lowered("Soft")}, {"Hard", lowered("Hard")}});
  }
  host.set("Ulimits", std::move(limits));
}

// Many images lack these groups. In a sandbox the GPUs' nodes need none.
void fit_groups(Object& host, const JobShare& share) {
  std::set<std::string> groups;
  for (const auto& name : host["GroupAdd"].strings()) {
    if (name != "video" && name != "render") {
      groups.insert(name);
    } else if (const group* found = ::getgrnam(name.c_str())) {
      groups.insert(std::to_string(found->gr_gid));
    }
  }
  for (const gid_t group : share.spec.sandbox.groups) {
    groups.insert(std::to_string(group));
  }
  host.set("GroupAdd", Array(groups.begin(), groups.end()));
}

// In a user namespace the hook cannot change a device filter, and the job's allows its GPUs
// already.
Result<> keep_hook_from_cgroups() {
  const fs::path file = "/etc/nvidia-container-runtime/config.toml";
  constexpr std::string_view table = "[nvidia-container-cli]";
  TRY_ASSIGN(const std::string text, read_file(file));
  std::string changed;
  for (const auto& line :
       split(contains(text, table) ? text : fmt::format("{}\n{}", text, table), '\n')) {
    if (!trim(line).starts_with("no-cgroups")) changed += line + '\n';
    if (trim(line) == table) changed += "no-cgroups = true\n";
  }
  TRY(write_file("/run/nvidia-config.toml", changed));
  TRY_ASSIGN(const auto mount, DetachedMount::of_one("/run/nvidia-config.toml"));
  return mount.attach(file);
}

// It gets a device that brings only what all have in common.
void generate_cdi_file(const std::string& search_path) {
  const std::string file = "/run/cdi/nvidia.json";
  const Command command{{"nvidia-ctk", "cdi", "generate", "--output=" + file},
                        {{"PATH", search_path}}};
  std::ignore = run_program(command, std::chrono::minutes(2));
  const auto generated =
      read_file(file).and_then([](const auto& text) { return parse_json(text); });
  if (!generated) return;
  Object changed = generated->object();
  const Object edits{{"env", Array(1, "NVIDIA_VISIBLE_DEVICES=void")}};
  append(changed, "devices", Object{{"name", no_device}, {"containerEdits", edits}});
  std::ignore = write_file(file, to_json(changed));
}

}  // namespace

CreateRequest::CreateRequest(const Value& body) {
  // Engines read these names in any letter case.
  config.merge(body.object());
  host.merge(config["HostConfig"].object());
  variables = container::read_assignments(config["Env"].strings());
}

Value CreateRequest::body() const {
  Object all = config;
  all.merge({{"Env", container::assignments(variables)}, {"HostConfig", host}});
  return all;
}

Result<> fit_devices(CreateRequest& request, const JobShare& share) {
  const JobResources& resources = share.spec.resources;
  TRY_ASSIGN(const Wish wish, take_wish(request, share));
  const bool is_jobs_own = !request.config["Labels"][gpus_label].is_null();
  // A privileged container has all of the engine's nodes anyway.
  const bool is_privileged = request.host["Privileged"].boolean();
  std::vector<std::size_t> numbers;
  if (is_privileged || is_jobs_own || !wish.ways.empty()) {
    numbers = choose(resources.gpus, is_privileged ? std::vector<std::string>() : wish.names);
  }
  Gpus gpus(numbers.size());
  std::ranges::transform(numbers, gpus.begin(), [&](std::size_t at) { return resources.gpus[at]; });
  const bool on_demand = share.spec.on_demand.enabled;
  if (!wish.ways.empty()) {
    const std::string which = on_demand ? "on demand" : list_of(gpus, &LeasedGpu::pci, ", ");
    request.warnings.push_back(fmt::format(
        "{}: narrowed to {}", join({wish.ways.begin(), wish.ways.end()}, ", "),
        gpus.empty() ? "no GPU, as this job's pool has none" : "this job's GPUs, " + which));
  }
  if (on_demand && share.is_own) bind_gpu_folders(request, numbers);
  std::set<std::string> nodes(resources.devices.begin(), resources.devices.end());
  for (const auto& gpu : gpus) {
    nodes.insert(gpu.devices.begin(), gpu.devices.end());
  }
  for (const auto& node : nodes) {
    append(request.host, "Devices",
           Object{{"PathOnHost", node}, {"PathInContainer", node}, {"CgroupPermissions", "rw"}});
  }
  set_gpu_variables(request, share, gpus);
  // A privileged container that did not ask needs no libraries.
  const bool needs_libraries = !wish.ways.empty() || is_jobs_own;
  return needs_libraries || share.toolkit != Toolkit::none
             ? request_nvidia(request, share, gpus, wish)
             : Result<>();
}

void fit_limits(CreateRequest& request, const JobShare& share) {
  const JobResources& resources = share.spec.resources;
  Object& host = request.host;
  // Runtimes that size their heap by the limit look for it in their own cgroup only. Podman starts
  // no container whose limit it cannot set.
  const bool has_controller = !share.is_own || path_exists("/sys/fs/cgroup/memory.max") ||
                              path_exists("/sys/fs/cgroup/memory");
  if (has_controller && host["MemorySwap"].integer() <= 0)
    set_smaller(host, "Memory", static_cast<std::int64_t>(resources.memory_bytes));
  // Workflows often name both. Docker then ignores the size, and Podman refuses.
  if (host["IpcMode"].string() == "host") host.set("ShmSize", 0);
  // Docker refuses more than it has itself, and it has only the job's.
  if (const auto cpus = std::ssize(resources.cpus); cpus > 0 && host["NanoCpus"].integer() > 0)
    set_smaller(host, "NanoCpus", cpus * 1'000'000'000);
  set_list(request, "CpusetCpus", resources.cpus, share);
  set_list(request, "CpusetMems", resources.numa_nodes, share);
  host.set("OomScoreAdj",
           std::max<std::int64_t>(host["OomScoreAdj"].integer(), oom_score(share.spec)));
  fit_ulimits(host, share);
  fit_groups(host, share);
}

Toolkit prepare_toolkit(const HostSpec& spec) {
  if (std::ranges::none_of(spec.resources.gpus, is_real_nvidia)) return Toolkit::none;
  const std::string path = engine_search_path();
  const auto hook = find_program(nvidia_hook, path);
  // The host's CDI files name nodes that the job lacks, and may be from an older driver.
  const bool generates = !hook && find_program("nvidia-ctk", path);
  if ((hook || generates) && is_folder("/etc/cdi"))
    std::ignore = mount_new("tmpfs", "/etc/cdi", "mode=755");
  if (generates) generate_cdi_file(path);
  if (!hook) {
    const bool has_file = !list_folder("/etc/cdi").empty() || !list_folder("/run/cdi").empty();
    return has_file && (generates || !spec.on_demand.enabled) ? Toolkit::cdi : Toolkit::none;
  }
  std::ignore = keep_hook_from_cgroups();
  const Object call{{"path", hook->string()},
                    {"args", Array{nvidia_hook, "prestart"}},
                    {"env", Array(1, "PATH=" + path)}};
  const Object for_podman{{"version", "1.0.0"},
                          {"hook", call},
                          {"when", Object{{"always", true}}},
                          {"stages", Array(1, "prestart")}};
  std::ignore = write_file(Instance::hooks() / "nvidia.json", to_json(for_podman));
  return Toolkit::hook;
}

}  // namespace gpu_runner::engine
