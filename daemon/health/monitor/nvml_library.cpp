#include "daemon/health/monitor/nvml_library.hpp"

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
  void* handle = ::dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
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
  const Status status = call(library.api.init);
  library.initialised = status == Status::success;
  if (library.initialised) return &library.api;
  const std::string known = driver_error_of(status);
  if (!known.empty()) return fail("{}", known);
  return fail("the driver fails with NVML error {}; see what nvidia-smi says",
              static_cast<unsigned>(status));
}

std::string driver_error_of(Status status) {
  if (status == Status::version_mismatch) {
    return "the driver and its library differ in version; reboot to finish the driver's update";
  }
  if (status == Status::driver_not_loaded) {
    return "the driver is not loaded; see what nvidia-smi says";
  }
  return "";
}

}  // namespace gpu_runner::health::nvml
