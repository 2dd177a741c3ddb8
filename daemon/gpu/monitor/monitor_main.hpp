// `gpu-runner monitor`: the process that talks to the GPU drivers for the node. A call that hangs
// cannot be cancelled, and a GPU cannot be reset while anyone has the driver open; a process can be
// left behind or ended.
#pragma once

namespace gpu_runner::health {

// Answers the requests on descriptor 0 until that is closed, or until it has listed the GPUs.
[[noreturn]] void monitor_main();

}  // namespace gpu_runner::health
