// The messages between the worker and the debug broker: JSON, with a descriptor or none.
#pragma once

#include <optional>

#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner::debug {

struct Message {
  Value body;
  Fd attached;
};

[[nodiscard]] Result<> send_message(const Fd& socket, const Object& body, const Fd& attached = {});

// Nothing once the other end is closed.
[[nodiscard]] std::optional<Message> receive_message(const Fd& socket);

}  // namespace gpu_runner::debug
