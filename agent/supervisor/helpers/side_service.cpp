#include "agent/supervisor/helpers/side_service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "agent/common/system/fork.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

constexpr int milliseconds_to_end = 5 * 60 * 1000;

}  // namespace

std::vector<int> SideServices::listeners() const {
  std::vector<int> descriptors(waiting_.size());
  std::ranges::transform(waiting_, descriptors.begin(),
                         [](const SideService& service) { return service.listener.get(); });
  return descriptors;
}

void SideServices::start(int listener, const Fd& job) {
  const auto service = std::ranges::find(
      waiting_, listener, [](const SideService& each) { return each.listener.get(); });
  const auto child = fork_to([&] {
    std::vector<int> kept = service->shares;
    kept.insert(kept.end(), {listener, job.get()});
    close_all_but(kept);
    return service->serve(service->listener, job);
  });
  if (child) {
    processes_.push_back(open_process(*child));
  } else {
    fmt::print(stderr, "{}\n", child.error().message);
  }
  // With the last copy of the listener closed, a client is refused instead of left waiting.
  waiting_.erase(service);
}

void SideServices::wait_for_all() const {
  for (const Fd& process : processes_) {
    pollfd wait{process.get(), POLLIN};
    ::poll(&wait, 1, milliseconds_to_end);
  }
}

}  // namespace gpu_runner
