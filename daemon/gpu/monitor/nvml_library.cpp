#include "daemon/gpu/monitor/nvml_library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <cstdlib>
#include <mutex>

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

bool is_library_loaded() {
  return ::dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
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

}  // namespace gpu_runner::health::nvml
