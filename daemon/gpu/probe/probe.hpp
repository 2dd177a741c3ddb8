// Tries the GPUs that this process can open, with no SDK. `selftest` runs it in jobs, and
// health.probe = "builtin" before them.
#pragma once

namespace gpu_runner::probe {

// What `hold` takes on each GPU.
constexpr unsigned held_bytes = 256U << 20;

// The exit status of a failure that says nothing against a card, such as a library that does not
// match the driver.
constexpr int runtime_failure = 3;

// `vendor` is "nvidia" or "amd". It prints "TASK: ok: DETAIL" or "TASK: failed: CAUSE; REMEDY".
//
//   start     only shows that the probe runs
//   load      loads the vendor's library
//   list      gives the GPUs' PCI addresses
//   list-all  the same, with no variable set
//   compute   has each GPU compute a known result
//   peers     sends such a result from each GPU to the next
//   hold      takes memory, prints its line, and computes until it is killed
[[noreturn]] void run(const char* vendor, const char* task);

}  // namespace gpu_runner::probe
