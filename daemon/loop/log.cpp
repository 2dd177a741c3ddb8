#include "daemon/loop/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>

#include "daemon/loop/system_journal.hpp"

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

}  // namespace gpu_runner
