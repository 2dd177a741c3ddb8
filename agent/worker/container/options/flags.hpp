// The flags of `docker create` that are understood, and what each does to the request.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "agent/worker/container/options/options.hpp"

namespace gpu_runner::container {

// One flag as it was given.
struct Use {
  const std::string& value;
  const Surroundings& around;
  Request& request;
};

using Effect = std::function<Result<>(const Use&)>;

struct Flag {
  std::string_view name;
  Effect apply;
  char letter = 0;
  // It takes a value only after "=".
  bool is_switch = false;
};

[[nodiscard]] const std::vector<Flag>& all_flags();

// The flags that attach something. The first two also read `volumes` and `ports`.
[[nodiscard]] Result<> add_volume(const Use& use);
[[nodiscard]] Result<> add_port(const Use& use);
[[nodiscard]] Result<> add_exposed_port(const Use& use);
[[nodiscard]] Result<> add_mount(const Use& use);
[[nodiscard]] Result<> add_device(const Use& use);
[[nodiscard]] Result<> add_gpus(const Use& use);

}  // namespace gpu_runner::container
