#include "daemon/health/monitor/monitor_main.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <thread>

#include "daemon/control/socket.hpp"
#include "daemon/health/monitor/sensor.hpp"

namespace gpu_runner::health {
namespace {

using Serial = std::atomic<std::int64_t>;

// Each card has a thread, so that one that hangs does not hide the others. Requests that come
// during a reading share the next one.
[[noreturn]] void serve_card(const Fd& socket, const Value& request, const Serial& wanted) {
  Card card = decode_card(request["gpus"]);
  const auto make_sensor = card.vendor() == Vendor::amd ? make_amd_sensor : make_nvidia_sensor;
  const auto sensor = make_sensor(std::move(card));
  for (std::int64_t serial = 0;;) {
    wanted.wait(serial);
    serial = wanted;
    const Object answer{
        {"card", request["card"]}, {"serial", serial}, {"reading", encode_reading(sensor->read())}};
    if (!send_message(socket, answer)) std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace

void monitor_main() {
  ::prctl(PR_SET_NAME, "gpu-runner");
  const Fd socket(STDIN_FILENO);
  std::map<std::int64_t, Serial> wanted;
  while (const auto request = receive_message(socket)) {
    const auto [card, is_new] = wanted.try_emplace((*request)["card"].integer());
    card->second = (*request)["serial"].integer();
    card->second.notify_one();
    if (!is_new) continue;
    std::thread(serve_card, std::cref(socket), *request, std::cref(card->second)).detach();
  }
  // Without destructors, as a thread may be inside the driver.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace gpu_runner::health
