// Secrets that systemd hands to the service, which settings and options call "credential:NAME".
#pragma once

#include <string>
#include <string_view>

#include "support/files.hpp"

namespace gpu_runner {

// $CREDENTIALS_DIRECTORY. For commands outside the service, that of gpu-runner.service.
[[nodiscard]] fs::path credentials_folder();

[[nodiscard]] bool names_credential(std::string_view text);

// The file of "credential:NAME". An error continues the name of the setting or option.
[[nodiscard]] Result<fs::path> credential_file(std::string_view text);

// The content of "credential:NAME", without white space around it. Any other text stays as it is.
[[nodiscard]] Result<std::string> resolve_credential(std::string_view text);

}  // namespace gpu_runner
