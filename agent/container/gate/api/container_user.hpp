// The numbers behind a container's user.
#pragma once

#include "agent/container/gate/api/gate.hpp"

namespace gpu_runner::gate {

// `user` is as in `docker run --user`: names in it are those of the image.
[[nodiscard]] Answer<User> find_user(Gate& gate, const std::string& image_id,
                                     const std::string& user);

}  // namespace gpu_runner::gate
