#include "daemon/loop/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <algorithm>
#include <array>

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

}  // namespace

void start_service_log() {
  logger().set_level(spdlog::level::info);
  // systemd's journal adds the time itself.
  if (environment_variable("JOURNAL_STREAM").empty())
    logger().set_pattern("%Y-%m-%d %T %^%l:%$ %v");
}

void write_log(LogLevel level, std::string_view message) {
  constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  std::string line(message);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  logger().log(levels[static_cast<std::size_t>(level)], spdlog::string_view_t(line));
}

}  // namespace gpu_runner
