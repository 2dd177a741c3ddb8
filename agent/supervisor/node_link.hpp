// The supervisor's end of the job's socket (job_socket.hpp). It never blocks.
#pragma once

#include <array>
#include <optional>
#include <utility>

#include "protocol/value/value.hpp"
#include "support/fd.hpp"

namespace gpu_runner {

class NodeLink {
 public:
  // What concerns a debug session is passed on, to and from `broker`.
  NodeLink(Fd listener, Fd broker) : listener_(std::move(listener)), broker_(std::move(broker)) {}

  // Call serve() when one of these is readable. Some may be -1.
  [[nodiscard]] std::array<int, 3> descriptors() const {
    return {listener_.get(), node_.get(), broker_.get()};
  }

  // Gives the signal of a request to stop.
  [[nodiscard]] std::optional<int> serve();

 private:
  [[nodiscard]] std::optional<int> hear_node();
  void hear_broker();
  void accept();
  void tell_node() const;

  Fd listener_;
  Fd broker_;
  // Empty while no daemon runs.
  Fd node_;
  // The broker's last message, or null.
  Value session_;
};

}  // namespace gpu_runner
