#include "daemon/loop/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <sys/stat.h>
#include <sys/uio.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include <algorithm>

#include "support/process.hpp"

namespace gpu_runner {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("gpu-runner", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_level(spdlog::level::warn);
    made.set_pattern("%^%l:%$ %v");
    return made;
  }();
  return instance;
}

// The variable is inherited also by programs whose output goes elsewhere.
bool stderr_is_journal() {
  struct stat status{};
  return ::fstat(STDERR_FILENO, &status) == 0 &&
         environment_variable("JOURNAL_STREAM") ==
             fmt::format("{}:{}", status.st_dev, status.st_ino);
}

// Makes control characters spaces.
std::string as_one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return line;
}

// Says whether the journal took the entry. Fields that are empty are left out.
bool send_to_system_journal(LogLevel level, std::string_view message, const LogFields& fields) {
  if (!is_logging_to_system_journal()) return false;
  constexpr std::array priorities{LOG_INFO, LOG_WARNING, LOG_ERR};
  std::vector<std::string> lines{
      "MESSAGE=" + as_one_line(message), "SYSLOG_IDENTIFIER=gpu-runner",
      fmt::format("PRIORITY={}", priorities[static_cast<std::size_t>(level)])};
  for (const auto& [name, value] : fields) {
    if (!value.empty()) lines.push_back(fmt::format("{}={}", name, as_one_line(value)));
  }
  std::vector<iovec> parts;
  parts.reserve(lines.size());
  for (std::string& line : lines) {
    parts.push_back({line.data(), line.size()});
  }
  return ::sd_journal_sendv(parts.data(), static_cast<int>(parts.size())) == 0;
}

}  // namespace

void start_service_log() {
  logger().set_level(spdlog::level::info);
  logger().set_pattern("%Y-%m-%d %T %^%l:%$ %v");
}

void write_log(LogLevel level, std::string_view message) {
  write_log(level, message, {});
}

void write_log(LogLevel level, std::string_view message, const LogFields& fields) {
  constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  const auto severity = levels[static_cast<std::size_t>(level)];
  if (!logger().should_log(severity) || send_to_system_journal(level, message, fields)) return;
  const std::string line = as_one_line(message);
  logger().log(severity, spdlog::string_view_t(line));
}

bool is_logging_to_system_journal() {
  static const bool answer = stderr_is_journal();
  return answer;
}

}  // namespace gpu_runner
