// A throw-away copy-on-write view of the host, for a job with sudo.
#pragma once

#include "agent/supervisor/ids/job_ids.hpp"

namespace gpu_runner {

// Makes the view of the host's root in a child, with its layers in the spec's job folder, and drops
// it again.
[[nodiscard]] Result<> check_sudo_support(const HostSpec& spec);

// Makes the view this mount namespace's root. The host's files belong to the ids of `range` there,
// but only those that `user` could read on the host have content. /proc is left to the caller.
[[nodiscard]] Result<> enter_host_copy(const HostSpec& spec, const IdRange& range,
                                       const User& user);

}  // namespace gpu_runner
