#include "agent/supervisor/helpers/side_service.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <thread>

#include "agent/common/system/fork.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

constexpr int milliseconds_to_end = 5 * 60 * 1000;
// Further ones wait in the listener's queue.
constexpr std::size_t most_connections = 256;

class Conversation {
 public:
  Conversation(Fd connection, const std::function<void(Fd)>& handle)
      : socket_(::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0)),
        thread_([this, &handle, connection = std::move(connection)]() mutable {
          handle(std::move(connection));
          hang_up();
          ended_ = true;
        }) {}

  void hang_up() const { ::shutdown(socket_.get(), SHUT_RDWR); }
  [[nodiscard]] bool has_ended() const { return ended_; }

 private:
  Fd socket_;
  std::atomic<bool> ended_ = false;
  std::jthread thread_;
};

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

void serve_connections(const Fd& listener, const Fd& job, const std::function<void(Fd)>& handle) {
  std::list<Conversation> conversations;
  for (;;) {
    const bool full = conversations.size() >= most_connections;
    std::array<pollfd, 2> waits{{{job.get(), POLLIN}, {full ? -1 : listener.get(), POLLIN}}};
    ::poll(waits.data(), waits.size(), full ? 50 : -1);
    if (waits[0].revents != 0) break;
    conversations.remove_if([](const Conversation& each) { return each.has_ended(); });
    if (waits[1].revents == 0) continue;
    Fd connection(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (connection) conversations.emplace_back(std::move(connection), handle);
  }
  for (const auto& conversation : conversations) {
    conversation.hang_up();
  }
}

}  // namespace gpu_runner
