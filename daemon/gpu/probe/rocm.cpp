// AMD's GPUs, through ROCm's lowest runtime, ROCr. It has no compiler, but fills memory with a
// kernel of its own, which it has for every GPU that it supports.
#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstdlib>

#include "daemon/gpu/probe/runtime.hpp"

namespace gpu_runner::probe {
namespace {

// Of an agent, a memory pool or a signal.
struct Handle {
  std::uint64_t value = 0;
};

enum Status : std::uint16_t { success = 0, out_of_resources = 0x1008 };

// From hsa.h and hsa_ext_amd.h.
constexpr int agent_type = 17;
constexpr int agent_location = 0xA006;
constexpr int agent_domain = 0xA00F;
constexpr unsigned gpu_type = 1;
constexpr int pool_segment = 0;
constexpr int pool_allocates = 5;
constexpr unsigned global_segment = 0;
constexpr int agent_pool_access = 0;
constexpr unsigned never_allowed = 0;
constexpr int less_than = 2;
constexpr int wait_blocked = 0;

void* library = nullptr;
int count = 0;
Handle agents[most_gpus];
Handle pools[most_gpus];

void check(const char* name, int status) {
  if (status == success) return;
  const char* text = nullptr;
  if (call(library, "hsa_status_string", status, &text) != success) text = "an unknown error";
  give_up("%s gives %s (%#x); see what rocminfo and dmesg say", name, text, status);
}

template <typename... Arguments>
void must(const char* name, Arguments... arguments) {
  check(name, call(library, name, arguments...));
}

unsigned number_of(Handle agent, int attribute) {
  unsigned value = 0;
  must("hsa_agent_get_info", agent, attribute, &value);
  return value;
}

int add_pool(Handle pool, void* /*unused*/) {
  unsigned segment = 0;
  bool allocates = false;
  must("hsa_amd_memory_pool_get_info", pool, pool_segment, &segment);
  must("hsa_amd_memory_pool_get_info", pool, pool_allocates, &allocates);
  if (segment == global_segment && allocates && pools[count].value == 0) pools[count] = pool;
  return success;
}

int add_agent(Handle agent, void* unused) {
  if (number_of(agent, agent_type) != gpu_type || count == most_gpus) return success;
  agents[count] = agent;
  must("hsa_amd_agent_iterate_memory_pools", agent, add_pool, unused);
  ++count;
  return success;
}

// ROCm's installers leave its folder out of the loader's search.
void load() {
  const char* const folders[] = {std::getenv("ROCM_PATH"), "/opt/rocm"};
  for (const char* folder : folders) {
    if (library != nullptr || folder == nullptr) continue;
    char path[PATH_MAX];
    std::snprintf(path, sizeof path, "%s/lib/libhsa-runtime64.so.1", folder);
    library = ::dlopen(path, RTLD_LAZY);
  }
  if (library == nullptr) library = ::dlopen("libhsa-runtime64.so.1", RTLD_LAZY);
  if (library == nullptr) give_up("%s; install ROCm's runtime, or set ROCM_PATH", ::dlerror());
}

int start() {
  const int status = call(library, "hsa_init");
  // So it answers where /dev/kfd does not open.
  if (status == out_of_resources) return 0;
  check("hsa_init", status);
  must("hsa_iterate_agents", add_agent, static_cast<void*>(nullptr));
  return count;
}

// The lowest three bits number the partitions of a card.
PciAddress address_of(int gpu) {
  const unsigned location = number_of(agents[gpu], agent_location);
  return {number_of(agents[gpu], agent_domain), (location >> 8) & 0xff, (location >> 3) & 0x1f};
}

Buffer allocate(int gpu, std::size_t words) {
  Buffer buffer = 0;
  must("hsa_amd_memory_pool_allocate", pools[gpu], words * sizeof(Word), 0U, &buffer);
  return buffer;
}

void compute(int /*gpu*/, Buffer buffer, std::size_t words, Word seed) {
  must("hsa_amd_memory_fill", buffer, seed, words);
}

Word expected(std::size_t /*index*/, Word seed) {
  return seed;
}

void read(int /*gpu*/, Buffer buffer, Word* copy, std::size_t words) {
  must("hsa_memory_copy", copy, buffer, words * sizeof(Word));
}

// Whether `gpu` can be given a buffer of `owner`.
bool share(int gpu, int owner, Buffer buffer) {
  unsigned access = never_allowed;
  must("hsa_amd_agent_memory_pool_get_info", agents[gpu], pools[owner], agent_pool_access, &access);
  if (access == never_allowed) return false;
  must("hsa_amd_agents_allow_access", 1U, &agents[gpu], static_cast<unsigned*>(nullptr), buffer);
  return true;
}

// The wait gives the signal's value, and may end early.
void wait_for_copy(Handle signal) {
  using Wait = std::int64_t (*)(Handle, int, std::int64_t, std::uint64_t, int);
  const auto wait = reinterpret_cast<Wait>(find_function(library, "hsa_signal_wait_scacquire"));
  while (wait(signal, less_than, 1, UINT64_MAX, wait_blocked) >= 1) {
  }
}

// hsa_memory_copy goes through the host's memory even between peers, and so tries no link.
bool copy(int from_gpu, Buffer from, int to_gpu, Buffer to, std::size_t words) {
  const std::size_t bytes = words * sizeof(Word);
  if (!share(from_gpu, to_gpu, to) || !share(to_gpu, from_gpu, from)) {
    must("hsa_memory_copy", to, from, bytes);
    return false;
  }
  Handle done;
  Handle* const none = nullptr;
  must("hsa_signal_create", std::int64_t{1}, 0U, none, &done);
  must("hsa_amd_memory_async_copy", to, agents[to_gpu], from, agents[from_gpu], bytes, 0U, none,
       done);
  wait_for_copy(done);
  return true;
}

}  // namespace

const Runtime rocm{load, start, address_of, allocate, compute, expected, read, copy};

}  // namespace gpu_runner::probe
