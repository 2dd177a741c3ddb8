// NVIDIA's GPUs, through the driver's own library. The driver compiles the kernel from its text.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "daemon/gpu/probe/runtime.hpp"

namespace gpu_runner::probe {
namespace {

// words[i] = i * i + seed
constexpr const char* kernel_text = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry squares(.param .u64 words, .param .u32 seed) {
  .reg .u32 %block, %size, %index, %seed, %value;
  .reg .u64 %place;
  mov.u32 %block, %ctaid.x;
  mov.u32 %size, %ntid.x;
  mov.u32 %index, %tid.x;
  mad.lo.u32 %index, %block, %size, %index;
  ld.param.u32 %seed, [seed];
  mad.lo.u32 %value, %index, %index, %seed;
  ld.param.u64 %place, [words];
  cvta.to.global.u64 %place, %place;
  mad.wide.u32 %place, %index, 4, %place;
  st.global.u32 [%place], %value;
  ret;
}
)";
constexpr unsigned block_size = 256;

enum Status : std::uint16_t {
  success = 0,
  out_of_memory = 2,
  stub_library = 34,
  in_exclusive_use = 46,
  no_device = 100,
  no_compiler = 221,
  system_not_ready = 802,
  driver_mismatch = 803,
  no_forward_compatibility = 804,
};

void* library = nullptr;
void* contexts[most_gpus];
void* kernels[most_gpus];

// Null unless the cause is outside the card.
const char* remedy_for(int status) {
  switch (status) {
    case out_of_memory:
    case in_exclusive_use:
      return "see with nvidia-smi who else uses the GPU";
    case stub_library:
      return "this libcuda.so.1 is the toolkit's stub; take its folder out of LD_LIBRARY_PATH";
    case no_compiler:
      return "install the driver's libnvidia-ptxjitcompiler";
    case system_not_ready:
      return "start nvidia-fabricmanager";
    case driver_mismatch:
    case no_forward_compatibility:
      return "the driver and its library differ in version; reboot to finish the driver's update";
    default:
      return nullptr;
  }
}

void check(const char* name, int status) {
  if (status == success) return;
  const char* text = nullptr;
  if (call(library, "cuGetErrorName", status, &text) != success) text = "an unknown error";
  const char* remedy = remedy_for(status);
  if (remedy != nullptr) blame_the_runtime();
  give_up("%s gives %s (%d); %s", name, text, status,
          remedy != nullptr ? remedy : "see what nvidia-smi and dmesg say");
}

template <typename... Arguments>
void must(const char* name, Arguments... arguments) {
  check(name, call(library, name, arguments...));
}

int device_of(int gpu) {
  int device = 0;
  must("cuDeviceGet", &device, gpu);
  return device;
}

void use(int gpu) {
  if (contexts[gpu] == nullptr) must("cuDevicePrimaryCtxRetain", &contexts[gpu], device_of(gpu));
  must("cuCtxSetCurrent", contexts[gpu]);
}

void load() {
  // It would otherwise keep the compiled kernel in the home folder.
  ::setenv("CUDA_CACHE_DISABLE", "1", 1);
  library = ::dlopen("libcuda.so.1", RTLD_LAZY);
  if (library != nullptr) return;
  give_up("%s; install the driver's compute libraries, or for a container NVIDIA's toolkit",
          ::dlerror());
}

int start() {
  const int status = call(library, "cuInit", 0U);
  if (status == no_device) return 0;
  check("cuInit", status);
  int count = 0;
  must("cuDeviceGetCount", &count);
  return count;
}

PciAddress address_of(int gpu) {
  const auto attribute = [&](int which) {
    int value = 0;
    must("cuDeviceGetAttribute", &value, which, device_of(gpu));
    return static_cast<unsigned>(value);
  };
  constexpr int pci_bus = 33;
  constexpr int pci_device = 34;
  constexpr int pci_domain = 50;
  return {attribute(pci_domain), attribute(pci_bus), attribute(pci_device)};
}

Buffer allocate(int gpu, std::size_t words) {
  use(gpu);
  Buffer buffer = 0;
  must("cuMemAlloc_v2", &buffer, words * sizeof(Word));
  return buffer;
}

void compute(int gpu, Buffer buffer, std::size_t words, Word seed) {
  use(gpu);
  if (kernels[gpu] == nullptr) {
    void* module = nullptr;
    must("cuModuleLoadData", &module, kernel_text);
    must("cuModuleGetFunction", &kernels[gpu], module, "squares");
  }
  void* parameters[] = {&buffer, &seed};
  void* const none = nullptr;
  must("cuLaunchKernel", kernels[gpu], static_cast<unsigned>(words / block_size), 1U, 1U,
       block_size, 1U, 1U, 0U, none, parameters, none);
  must("cuCtxSynchronize");
}

Word expected(std::size_t index, Word seed) {
  return static_cast<Word>(index * index) + seed;
}

void read(int gpu, Buffer buffer, Word* copy, std::size_t words) {
  use(gpu);
  must("cuMemcpyDtoH_v2", copy, buffer, words * sizeof(Word));
}

bool copy(int from_gpu, Buffer from, int to_gpu, Buffer to, std::size_t words) {
  use(from_gpu);
  int direct = 0;
  must("cuDeviceCanAccessPeer", &direct, device_of(from_gpu), device_of(to_gpu));
  if (direct != 0) must("cuCtxEnablePeerAccess", contexts[to_gpu], 0U);
  must("cuMemcpyPeer", to, contexts[to_gpu], from, contexts[from_gpu], words * sizeof(Word));
  must("cuCtxSynchronize");
  return direct != 0;
}

}  // namespace

const Runtime cuda{load, start, address_of, allocate, compute, expected, read, copy};

}  // namespace gpu_runner::probe
