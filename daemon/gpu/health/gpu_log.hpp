// What the daemon's own log says about one GPU. In systemd's journal it carries the GPU's address.
#pragma once

#include <string>
#include <utility>

#include "daemon/loop/system_journal.hpp"

namespace gpu_runner::health {

// `pci` is also the format's first argument.
template <typename... Args>
void log_gpu(LogLevel level, fmt::format_string<const std::string&, Args...> format,
             const std::string& pci, Args&&... args) {
  const std::string message = fmt::format(format, pci, std::forward<Args>(args)...);
  write_log(level, message, {{"GPU_RUNNER_GPU", pci}});
}

}  // namespace gpu_runner::health
