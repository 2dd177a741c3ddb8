// Where an entry of the store lies in the state folder.
#pragma once

#include <string_view>

#include "agent/common/mirrors/request.hpp"

namespace gpu_runner {

struct EntryPaths {
  // STATE/store/KIND/NAME-HASH. The name is for people; the hash keeps URLs apart.
  fs::path folder;
  // Beside the folder. Whoever writes to the entry holds it.
  fs::path lock;
};

// "mirror", "tree", "action", "archive" or "node".
[[nodiscard]] std::string_view to_string(StoreRequest::Kind kind);

// Creates nothing. Any `url` is safe to pass.
[[nodiscard]] EntryPaths entry_paths(const fs::path& state_folder, StoreRequest::Kind kind,
                                     std::string_view url);

// For the holder of the lock: an empty folder inside the entry, where things are made before they
// are published by a rename. Those that killed writers left behind are removed.
[[nodiscard]] Result<TempFolder> make_scratch_folder(const fs::path& entry);

// Gives a finished folder its name in one step.
[[nodiscard]] Result<> publish_folder(const fs::path& finished, const fs::path& target);

}  // namespace gpu_runner
