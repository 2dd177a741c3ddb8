// Takes everything out of a warm tree that is not provably as its manifest says.
#pragma once

#include "agent/store/tree/manifest.hpp"

namespace gpu_runner::warm {

// `top` and `trash` are open folders on one disk that no job can reach. `top` itself must never
// have been a job's. What is taken out lands in `trash`, each entry's state is set, and what stays
// is given to `owner`. No link is followed and no file is opened, so root may call it.
[[nodiscard]] Result<> sweep(const Fd& top, const Fd& trash, Manifest& manifest,
                             const Owner& owner);

}  // namespace gpu_runner::warm
