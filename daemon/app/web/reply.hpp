// An answer of the web server, and the headers that each one carries.
#pragma once

#include <string>
#include <string_view>

#include "protocol/http/stream.hpp"

namespace gpu_runner::web {

struct Reply {
  int status = 200;
  std::string body;
  std::string_view type = "text/plain; charset=utf-8";
};

[[nodiscard]] HttpHead head_of(const Reply& reply);

}  // namespace gpu_runner::web
