// The listening socket of the page.
#pragma once

#include <string>

#include "support/fd.hpp"

namespace gpu_runner::web {

struct Listener {
  // It does not block.
  Fd socket;
  // How a browser on this machine reaches it.
  std::string url;
};

// `address` is an IP address. Port 0 takes a free one.
[[nodiscard]] Result<Listener> listen_on(const std::string& address, int port);

}  // namespace gpu_runner::web
