// Finds and reads the settings file, and knows the default places.
#pragma once

#include <string>

#include "config/settings.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// /etc/gpu-runner/config.toml for root, else below $XDG_CONFIG_HOME or ~/.config.
[[nodiscard]] fs::path default_settings_file();

// /var/lib/gpu-runner for root, else below $XDG_STATE_HOME or ~/.local/state.
[[nodiscard]] fs::path default_state_folder();

// A settings file as it was at one moment.
struct SettingsText {
  // Empty for the default file.
  fs::path file;
  std::string text;
};

// The two halves of load_settings().
[[nodiscard]] Result<SettingsText> read_settings(const fs::path& file);
[[nodiscard]] Result<Settings> interpret_settings(const SettingsText& source);

// `file` must exist. If it is empty the default file is read, which need not. The error is
// bad_input, with one line "FILE:LINE:COLUMN: ..." for each mistake.
[[nodiscard]] Result<Settings> load_settings(const fs::path& file);

}  // namespace gpu_runner
