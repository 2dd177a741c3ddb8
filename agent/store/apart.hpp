// Work of an errand that is done in a child process, which may give up root.
#pragma once

#include <functional>

#include "protocol/value/value.hpp"
#include "support/fd.hpp"

namespace gpu_runner {

// Gives what `work` gave. Fails as soon as the other end of `answer` is closed; the caller then
// ends the child.
[[nodiscard]] Result<Value> run_apart(const std::function<Result<Value>()>& work, const Fd& answer);

}  // namespace gpu_runner
