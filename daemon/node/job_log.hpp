// What the daemon's own log says about one job. In systemd's journal it carries the job's fields.
#pragma once

#include <string_view>
#include <utility>

#include "daemon/loop/log.hpp"
#include "daemon/state/job_folder.hpp"

namespace gpu_runner {

void write_job_log(LogLevel level, const JobFolder& job, std::string_view message);

template <typename... Args>
void log_job(LogLevel level, const JobFolder& job, fmt::format_string<Args...> format,
             Args&&... args) {
  write_job_log(level, job, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gpu_runner
