// Where an entry of the store lies in the state folder.
#pragma once

#include <string_view>

#include "agent/store/store.hpp"

namespace gpu_runner {

struct EntryPaths {
  // STATE/store/KIND/NAME-HASH. The name is for people; the hash keeps URLs apart.
  fs::path folder;
  // Beside the folder. Whoever writes to the entry holds it.
  fs::path lock;
};

// "mirror", "action" or "node".
[[nodiscard]] std::string_view to_string(StoreRequest::Kind kind);

// Creates nothing. Any `url` is safe to pass.
[[nodiscard]] EntryPaths entry_paths(const fs::path& state_folder, StoreRequest::Kind kind,
                                     std::string_view url);

}  // namespace gpu_runner
