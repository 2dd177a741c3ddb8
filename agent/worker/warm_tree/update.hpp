// Moves a warm tree to a commit, by the difference.
#pragma once

#include "agent/common/mirrors/manifest.hpp"

namespace gpu_runner::warm {

// `top` has just been swept, with `entry` as the result. Afterwards both are those of `commit`, all
// folders and new files have the time `time`, and any further change to a file gets a later ctime
// than its stamp has. Gives the number of files that were written.
[[nodiscard]] Result<std::size_t> update(const fs::path& mirror, const std::string& commit,
                                         const Fd& top, Entry& entry, const timespec& time);

// Makes the current folder the root, and gives up the capability that this takes.
[[nodiscard]] Result<> lock_into_folder();

}  // namespace gpu_runner::warm
