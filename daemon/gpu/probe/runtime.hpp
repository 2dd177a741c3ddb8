// What the probe needs of a vendor's runtime. A call that fails ends the program through give_up().
//
// The probe also runs in images without a C++ library, so this folder uses only the C library.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gpu_runner::probe {

// An address in a GPU's memory.
using Buffer = std::uintptr_t;
using Word = std::uint32_t;

constexpr int most_gpus = 128;

struct PciAddress {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
};

// GPUs are numbered from 0.
struct Runtime {
  // Only loads the library, which opens no device.
  void (*load)();
  // Gives the number of GPUs that this process can use.
  int (*start)();
  PciAddress (*address_of)(int gpu);
  Buffer (*allocate)(int gpu, std::size_t words);
  // Has the GPU's own processors write expected(index, seed) to each word, and waits for them.
  void (*compute)(int gpu, Buffer buffer, std::size_t words, Word seed);
  Word (*expected)(std::size_t index, Word seed);
  void (*read)(int gpu, Buffer buffer, Word* copy, std::size_t words);
  // Says whether the words went directly, and not through the host's memory.
  bool (*copy)(int from_gpu, Buffer from, int to_gpu, Buffer to, std::size_t words);
};

extern const Runtime cuda;
extern const Runtime rocm;

// As printf.
[[noreturn, gnu::format(printf, 1, 2)]] void give_up(const char* format, ...);

// For before give_up(), when the cause is not the card.
void blame_the_runtime();

// From a library that dlopen() gave.
[[nodiscard]] void* find_function(void* library, const char* name);

// Every function of both runtimes returns a status. The arguments must have the parameters' types.
template <typename... Arguments>
[[nodiscard]] int call(void* loaded, const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(find_function(loaded, name))(arguments...);
}

}  // namespace gpu_runner::probe
