// Takes everything out of a warm tree that is not provably as its manifest says.
#pragma once

#include <optional>

#include "agent/common/mirrors/manifest.hpp"

namespace gpu_runner::warm {

// Whom the files that stay are for, and the time that they are to have.
struct NextUse {
  Owner owner;
  timespec time{};
};

// `top` and `trash` are open folders on one disk that no job can reach. `top` itself must never
// have been a job's. What is taken out lands in `trash`, and each entry's state is set. No link is
// followed and no file is opened, so root may call it.
[[nodiscard]] Result<> sweep(const Fd& top, const Fd& trash, Manifest& manifest,
                             const std::optional<NextUse>& next);

}  // namespace gpu_runner::warm
