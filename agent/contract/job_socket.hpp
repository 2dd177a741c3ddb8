// The socket between the node and a job's supervisor, in the job's folder.
//
// The node makes it and hands it to the agent, so it takes requests from the job's first moment. A
// restarted daemon connects again, and a new connection replaces the last. Either side may be of
// another release, and passes over what it does not know.
//
// - The node sends {"stop": NAME}, with a name of stop_requests. While there is a debug session, it
//   sends {"verdict": TEXT}, which says whose fault the failure seems to be.
// - The supervisor sends {"session": BOOL, "would_park": BOOL} when either changes, and to a new
//   connection. `would_park` says that the job would give its GPUs up if another job waited.
//
// An agent of the first release has no socket, nor has one whose folder could not hold it. The node
// sends it the request's signal.
#pragma once

#include <array>
#include <string_view>

#include "agent/contract/signals.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// The listener, or /dev/null. It follows the descriptors of spec_files.hpp.
constexpr int job_socket_descriptor = 8;

[[nodiscard]] inline fs::path job_socket(const fs::path& job_folder) {
  return job_folder / "supervisor";
}

struct StopRequest {
  std::string_view name;
  int signal = 0;
};

constexpr StopRequest cancel_request{"cancel", cancel_signal};
constexpr StopRequest shutdown_request{"shutdown", shutdown_signal};
constexpr StopRequest kill_request{"kill", kill_signal};
inline constexpr std::array stop_requests{cancel_request, shutdown_request, kill_request};

}  // namespace gpu_runner
