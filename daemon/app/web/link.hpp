// Where the running daemon's page is, and its token: STATE/web.json, which no job sees.
#pragma once

#include <string>

#include "support/files.hpp"

namespace gpu_runner::web {

struct Link {
  // Without a path.
  std::string url;
  std::string token;
};

[[nodiscard]] Result<> write_link(const fs::path& state_folder, const Link& link);
[[nodiscard]] Result<Link> read_link(const fs::path& state_folder);
void remove_link(const fs::path& state_folder);

}  // namespace gpu_runner::web
