// Reads from an overlay's upper folder where a job has done more than add and overwrite files. Only
// root sees the kernel's marks for that.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/common/kept/stack.hpp"
#include "support/fd.hpp"

namespace gpu_runner::kept {

struct EndedOverlay {
  const Fd& upper;
  const std::vector<Fd>& lower;
  // The job has started without them.
  bool were_hidden = false;
};

// Whether one of these folders has the path.
[[nodiscard]] bool is_in_any(const std::vector<Fd>& tops, const std::string& path);

// Of the names directly in `folder`, those in which the job has deleted or renamed something lower.
// The upper files on top of the lower ones would not be what the job has left there.
[[nodiscard]] std::set<std::string> find_rearranged(const EndedOverlay& overlay,
                                                    const std::string& folder);

// What a stack's entries may add to.
struct Below {
  std::vector<Fd> layers;
  // Empty for a home.
  Fd volume;

  // As Base::birth. Nothing if there is no such folder.
  [[nodiscard]] std::optional<std::int64_t> birth_of(const std::string& path) const;
};

// The folders in the job's `folder` that are also below it.
[[nodiscard]] Bases find_bases(const Fd& upper, const Below& below, const std::string& folder);

}  // namespace gpu_runner::kept
