// `docker run --rm` on Podman. Left to Podman, the client is told the exit status 0 whatever it
// was, so the gate waits for the container and removes it.
#include <poll.h>

#include <thread>

#include "agent/container/gate/api/handlers.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::gate {
namespace {

// As `docker run` has it for a container that could not run.
constexpr int engine_failure = 125;

void wait_and_remove(const Engine& engine, const std::string& path,
                     const std::shared_ptr<std::atomic<int>>& status) {
  const auto ended = engine.call("POST", path + "/wait");
  std::ignore = engine.call("DELETE", path + "?v=1");
  *status = ended ? static_cast<int>((*ended)["StatusCode"].integer()) & 0xff : engine_failure;
}

}  // namespace

void remove_when_ended(const Gate& gate, const Container& container) {
  if (!container.removal) return;
  // It owns all that it uses, and ends with the gate's process at the latest.
  std::thread(wait_and_remove, Engine(gate.engine.socket(), std::chrono::seconds(0)),
              "/containers/" + container.id, container.removal)
      .detach();
}

Answer<> wait_for_container(const Request& request) {
  Exchange& exchange = request.exchange;
  TRY_ASSIGN(const Container container, request.gate.container(request.name));
  if (!container.removal) return pass_to_container(request);
  // A client starts the container only once it has the head.
  TRY(exchange.start_json());
  while (*container.removal < 0) {
    pollfd client{exchange.client().fd(), 0};
    if (::poll(&client, 1, 10) > 0) return deny(499, "the client has gone");
  }
  TRY(exchange.client().write_piece(to_json(Object{{"StatusCode", container.removal->load()}})));
  return {};
}

}  // namespace gpu_runner::gate
