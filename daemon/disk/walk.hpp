// Visits a tree that a job may have written, and may still be writing: by descriptors, following no
// link and entering no mount.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <ctime>
#include <functional>

#include "support/files.hpp"

namespace gpu_runner {

struct FoundFile {
  // The descriptor of the folder that holds it, and that folder's path.
  int parent = -1;
  const fs::path& folder;
  const char* name = nullptr;
  struct stat status{};

  // What it takes on the disk.
  [[nodiscard]] std::uint64_t bytes() const;
  // Its modification time, which a job cannot put into the future to outlast all else.
  [[nodiscard]] std::time_t last_use() const;
};

// For everything below `root`, folders too.
void walk_tree(const fs::path& root, const std::function<void(const FoundFile&)>& visit);

[[nodiscard]] std::uint64_t tree_bytes(const fs::path& root);

}  // namespace gpu_runner
