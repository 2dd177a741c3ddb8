// Writes files of a warm tree from a mirror's objects.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/store/tree/manifest.hpp"

namespace gpu_runner::warm {

struct WantedFile {
  // From the top of the tree. Its folder exists, and the file does not.
  std::string path;
  // Gets the file's stamp.
  Entry* entry = nullptr;
  // Whether attributes may change its content. Finding out for sure costs more than writing it.
  bool may_convert = false;
  // In nanoseconds: the modification time of a file that is only written again.
  std::optional<std::int64_t> modified;
};

// `attributes` are the .gitattributes files of all folders above `files`.
[[nodiscard]] Result<> write_files(const fs::path& mirror, const Fd& top,
                                   const std::vector<WantedFile>& files,
                                   const std::vector<WantedFile>& attributes);

}  // namespace gpu_runner::warm
