// Settings from TOML text. Only parse.cpp includes the TOML library, which is slow to compile.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "config/settings.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// The error is bad_input, with one line "FILE:LINE:COLUMN: ..." for each mistake, in file order.
[[nodiscard]] Result<Settings> parse_settings(std::string_view text, std::string_view file_name);

struct SettingPlace {
  unsigned line = 0;
  unsigned column = 0;
};

// Where each table and setting stands, by names such as "web", "web.port" and "pool[0].gpus".
// Empty if the text is not TOML.
[[nodiscard]] std::map<std::string, SettingPlace> find_setting_places(std::string_view text);

}  // namespace gpu_runner
