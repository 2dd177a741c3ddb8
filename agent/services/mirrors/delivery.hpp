// Gives a job the part of a mirror that a fetch from the server would: no other ref or object.
#pragma once

#include "agent/common/mirrors/request.hpp"

namespace gpu_runner {

// Writes `delivery.files`. `details` and the file `shown_refs` are what fill_mirror() left for this
// request. The mirror is only read, so its lock is not needed.
[[nodiscard]] Result<> deliver(const fs::path& mirror, const StoreRequest& request,
                               const MirrorDelivery& delivery, const Object& details,
                               int shown_refs);

}  // namespace gpu_runner
