#include "daemon/gpu/probe/probe.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "daemon/gpu/probe/runtime.hpp"

namespace gpu_runner::probe {
namespace {

constexpr std::size_t checked_words = 1U << 20;
// In case nobody kills `hold`.
constexpr unsigned longest_hold_seconds = 60;

const char* current_task = "";
// A runtime starts all its GPUs at once, so a failure until then may be any card's, or none's.
int failure_status = runtime_failure;
Word answer[checked_words];

// A driver may hang in its exit handlers.
[[noreturn]] void leave(int status) {
  std::fflush(stdout);
  ::_exit(status);
}

void succeed(const char* detail) {
  std::printf("%s: ok: %s\n", current_task, detail);
  std::fflush(stdout);
}

void list(const Runtime& runtime, int count) {
  char text[most_gpus * sizeof " 00000000:00:00.0"] = "";
  for (int gpu = 0; gpu < count; ++gpu) {
    const PciAddress address = runtime.address_of(gpu);
    const std::size_t used = std::strlen(text);
    std::snprintf(text + used, sizeof text - used, "%s%04x:%02x:%02x.0", gpu > 0 ? " " : "",
                  address.domain, address.bus, address.device);
  }
  succeed(text);
}

// It differs from run to run, so that what an earlier one left in the memory does not pass.
Word seed_for(int gpu) {
  Word seed = 0;
  if (::getentropy(&seed, sizeof seed) != 0) give_up("there is no random number for GPU %d", gpu);
  return seed;
}

void verify(const Runtime& runtime, int gpu, Buffer buffer, Word seed, const char* remedy) {
  runtime.read(gpu, buffer, answer, checked_words);
  for (std::size_t index = 0; index < checked_words; ++index) {
    const Word right = runtime.expected(index, seed);
    if (answer[index] == right) continue;
    give_up("word %zu of the result is %u and not %u; %s", index, answer[index], right, remedy);
  }
}

void compute(const Runtime& runtime, int count) {
  for (int gpu = 0; gpu < count; ++gpu) {
    const Buffer buffer = runtime.allocate(gpu, checked_words);
    const Word seed = seed_for(gpu);
    runtime.compute(gpu, buffer, checked_words, seed);
    verify(runtime, gpu, buffer, seed, "quarantine the card, and run the vendor's diagnostics");
  }
  succeed("the result is right");
}

void send_to_peers(const Runtime& runtime, int count) {
  if (count < 2) give_up("the driver shows one GPU; see the check of the lease");
  bool direct = true;
  for (int from = 0; from < count; ++from) {
    const int to = (from + 1) % count;
    const Buffer source = runtime.allocate(from, checked_words);
    const Buffer target = runtime.allocate(to, checked_words);
    const Word seed = seed_for(from);
    runtime.compute(from, source, checked_words, seed);
    direct = runtime.copy(from, source, to, target, checked_words) && direct;
    verify(runtime, to, target, seed, "look at the links, and at the settings of IOMMU and ACS");
  }
  succeed(direct ? "directly" : "through the host's memory");
}

[[noreturn]] void hold(const Runtime& runtime, int count) {
  constexpr std::size_t words = held_bytes / sizeof(Word);
  Buffer buffers[most_gpus];
  ::alarm(longest_hold_seconds);
  for (Word round = 0;; ++round) {
    for (int gpu = 0; gpu < count; ++gpu) {
      if (round == 0) buffers[gpu] = runtime.allocate(gpu, words);
      runtime.compute(gpu, buffers[gpu], words, round);
    }
    if (round == 0) succeed("the memory is taken");
  }
}

}  // namespace

// NOLINTNEXTLINE(modernize-avoid-variadic-functions,cert-dcl50-cpp): fmt needs the C++ library
void give_up(const char* format, ...) {
  std::printf("%s: failed: ", current_task);
  va_list arguments;
  va_start(arguments, format);
  std::vprintf(format, arguments);
  va_end(arguments);
  std::putchar('\n');
  leave(failure_status);
}

void blame_the_runtime() {
  failure_status = runtime_failure;
}

void* find_function(void* library, const char* name) {
  void* function = ::dlsym(library, name);
  if (function == nullptr) give_up("the vendor's library lacks %s; update it", name);
  return function;
}

void run(const char* vendor, const char* task) {
  current_task = task;
  const auto is = [&](const char* name) { return std::strcmp(task, name) == 0; };
  const Runtime& runtime = std::strcmp(vendor, "amd") == 0 ? rocm : cuda;
  if (!is("start")) runtime.load();
  if (is("start") || is("load")) {
    succeed(is("load") ? "the library is there" : "the probe runs");
    leave(EXIT_SUCCESS);
  }
  if (is("list-all")) ::clearenv();
  const int count = runtime.start();
  if (count > most_gpus) give_up("the driver shows %d GPUs, which is too many", count);
  if (count > 0) failure_status = EXIT_FAILURE;
  if (is("list") || is("list-all")) {
    list(runtime, count);
  } else if (count == 0) {
    give_up("the driver shows no GPU; run gpu-runner doctor, which checks the device nodes");
  } else if (is("compute")) {
    compute(runtime, count);
  } else if (is("peers")) {
    send_to_peers(runtime, count);
  } else if (is("hold")) {
    hold(runtime, count);
  } else {
    give_up("there is no such task");
  }
  leave(EXIT_SUCCESS);
}

}  // namespace gpu_runner::probe
