// Small scripts that stand in front of the compilers on the PATH and send them through ccache.
//
// They are not links to ccache, because they must step aside for another launcher, and where ccache
// cannot work. launch.sh is their body.
#pragma once

#include <string>
#include <vector>

#include "support/process.hpp"

namespace gpu_runner {

// What a machine or an image has on its PATH.
struct Toolchain {
  std::string search_path;
  // The paths of the programs that choose_programs() keeps; of each name the first.
  std::vector<fs::path> programs;
};

// Of the paths of all programs, in the order of the PATH: ccache, other launchers, and compilers.
// `compilers` are bare names, which also stand for the likes of gcc-12 and x86_64-linux-gnu-gcc.
[[nodiscard]] std::vector<fs::path> choose_programs(const std::vector<fs::path>& all,
                                                    const std::vector<std::string>& compilers);

// Leaves out a compiler that is itself a link or a script that leads to a launcher.
[[nodiscard]] Toolchain find_local_toolchain(const std::string& search_path,
                                             const std::vector<std::string>& compilers);

// Writes the shims below `folder`, and gives the variables that put them to use. Nothing of either
// if the toolchain has no ccache.
[[nodiscard]] Result<Environment> install_shims(const Toolchain& toolchain, const fs::path& folder);

// Takes our CMake launcher out of the environment of a step that uses another launcher.
void yield_to_other_launchers(Environment& environment, const fs::path& shims);

}  // namespace gpu_runner
