// What libFuzzer calls. A fuzzer is linked with exactly one target.
#include <cstddef>
#include <cstdint>

#include "tests/fuzz/harness/target.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  gpu_runner::fuzz::targets().begin()->second({reinterpret_cast<const char*>(data), size});
  return 0;
}
