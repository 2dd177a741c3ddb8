// The process that gives the job's compiler launcher a descriptor of each real compiler.
#pragma once

#include <map>
#include <string>

#include "support/fd.hpp"

namespace gpu_runner::ccache {

// `files` are by their paths. It returns when `job` is readable.
void hand_out(const std::map<std::string, Fd>& files, const Fd& listener, const Fd& job);

}  // namespace gpu_runner::ccache
