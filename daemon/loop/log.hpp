// The daemon's own log, on standard error or in systemd's journal. Jobs log into their own files.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gpu_runner {

enum class LogLevel { info, warning, error };

// Until this is called, only warnings and errors are written, without a time.
void start_service_log();

// Control characters become spaces, so text from a forge cannot forge a line.
void write_log(LogLevel level, std::string_view message);

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  write_log(LogLevel::error, fmt::format(format, std::forward<Args>(args)...));
}

// A name may come more than once.
using LogFields = std::vector<std::pair<std::string_view, std::string>>;

[[nodiscard]] bool is_logging_to_system_journal();

// As the plain write_log(). The fields reach only the journal.
void write_log(LogLevel level, std::string_view message, const LogFields& fields);

}  // namespace gpu_runner
