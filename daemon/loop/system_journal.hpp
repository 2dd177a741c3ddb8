// The daemon's log as entries with fields, when its standard error is systemd's journal.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/loop/log.hpp"

namespace gpu_runner {

// A name may come more than once.
using LogFields = std::vector<std::pair<std::string_view, std::string>>;

[[nodiscard]] bool is_logging_to_system_journal();

// As the plain write_log(). The fields reach only the journal.
void write_log(LogLevel level, std::string_view message, const LogFields& fields);

// Says whether the journal took the entry. Fields that are empty are left out.
[[nodiscard]] bool send_to_system_journal(LogLevel level, std::string_view message,
                                          const LogFields& fields);

// Makes control characters spaces.
[[nodiscard]] std::string as_one_line(std::string_view text);

}  // namespace gpu_runner
