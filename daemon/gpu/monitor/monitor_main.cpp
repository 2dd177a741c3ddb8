#include "daemon/gpu/monitor/monitor_main.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>

#include "daemon/gpu/monitor/nvml.hpp"
#include "daemon/gpu/monitor/sensor.hpp"
#include "protocol/value/messages.hpp"

namespace gpu_runner::health {
namespace {

struct Wanted {
  std::atomic<std::int64_t> serial;
  std::atomic<std::int64_t> last_full;
};

// Each card has a thread, so that one that hangs does not hide the others. Requests that come
// during a reading share the next one.
[[noreturn]] void serve_card(const Fd& socket, const Value& request, const Wanted& wanted) {
  const Card card{.gpus = decode_gpus(request["gpus"])};
  const std::chrono::milliseconds patience(request["patience"].integer());
  const auto sensor =
      card.vendor() == Vendor::amd ? make_amd_sensor(card, patience) : make_nvidia_sensor(card);
  for (std::int64_t serial = 0;;) {
    wanted.serial.wait(serial);
    const std::int64_t answered = std::exchange(serial, wanted.serial);
    const CardReading reading =
        sensor->read(wanted.last_full > answered ? Depth::full : Depth::routine);
    const Object answer{
        {"card", request["card"]}, {"serial", serial}, {"reading", encode_reading(reading)}};
    if (!send_message(socket, "the node", answer)) std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace

void monitor_main() {
  ::prctl(PR_SET_NAME, "gpu-runner");
  const Fd socket(STDIN_FILENO);
  std::map<std::int64_t, Wanted> wanted;
  while (const auto request = receive_message(socket)) {
    if (request->body["list"].boolean()) {
      // It could not see its parent go while a call hangs.
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::ignore = send_message(socket, "the node", encode_listing(nvml::list_gpus()));
      break;
    }
    const auto [card, is_new] = wanted.try_emplace(request->body["card"].integer());
    card->second.last_full = request->body["last_full"].integer();
    card->second.serial = request->body["serial"].integer();
    card->second.serial.notify_one();
    if (!is_new) continue;
    std::thread(serve_card, std::cref(socket), request->body, std::cref(card->second)).detach();
  }
  // Without destructors, as a thread may be inside the driver.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace gpu_runner::health
