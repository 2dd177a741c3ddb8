// Writes files of a warm tree from a mirror's objects.
#pragma once

#include <string>
#include <vector>

#include "agent/common/mirrors/manifest.hpp"

namespace gpu_runner::warm {

struct WantedFile {
  // From the top of the tree. Its folder exists, and the file does not.
  std::string path;
  // Gets the file's stamp.
  Entry* entry = nullptr;
};

// Each gets its object's bytes, whatever its attributes say, and the modification time `time`.
[[nodiscard]] Result<> write_files(const fs::path& mirror, const Fd& top,
                                   const std::vector<WantedFile>& files, const timespec& time);

}  // namespace gpu_runner::warm
