#include "daemon/gpu/monitor/monitor.hpp"

#include <sys/socket.h>

#include <csignal>

#include "daemon/gpu/monitor/monitor_process.hpp"
#include "daemon/state/control_socket.hpp"

namespace gpu_runner::health {

// Shared with the coroutine that listens, which outlives the Monitor if the process is stuck.
struct Monitor::Link : MonitorProcess {
  // Null once the Monitor has given this process up.
  Monitor* owner = nullptr;
  bool has_answered = false;
  bool reaped = false;
};

Monitor::Monitor(Executor executor, const std::vector<Card>& cards, Milliseconds deadline,
                 Receiver receiver)
    : executor_(std::move(executor)),
      cards_(cards),
      deadline_(deadline),
      receiver_(std::move(receiver)),
      requests_(cards.size()) {}

std::int64_t Monitor::ask(std::size_t card, Depth depth) {
  Requests& requests = requests_[card];
  if (!is_asking(card)) requests.waiting_since = Clock::now();
  ++requests.asked;
  if (depth == Depth::full) requests.last_full = requests.asked;
  if (link_) {
    send(card);
  } else {
    tick();
  }
  return requests.asked;
}

bool Monitor::is_settled(std::size_t card, std::int64_t request) const {
  return requests_[card].answered >= request || requests_[card].overdue;
}

bool Monitor::is_asking(std::size_t card) const {
  return requests_[card].answered < requests_[card].asked;
}

void Monitor::tick() {
  if (link_ && !link_->has_answered && link_->has_opened_another_card()) restart_deadlines();
  for (std::size_t card = 0; card < cards_.size() && !paused_; ++card) {
    if (!is_asking(card)) continue;
    if (!link_) {
      const auto started = start_process();
      start_error_ = started ? "" : started.error().message;
    }
    Requests& requests = requests_[card];
    if (requests.overdue || Clock::now() - requests.waiting_since < deadline_) continue;
    requests.overdue = true;
    const std::string silence =
        fmt::format("the driver did not answer within {}; look for errors in dmesg",
                    describe_duration(deadline_));
    receiver_(card, {.driver_error = start_error_.empty() ? silence : start_error_});
  }
}

Task<> Monitor::pause() {
  paused_ = true;
  const std::shared_ptr<Link> link = link_;
  end_process();
  const auto limit = Clock::now() + deadline_;
  while (link && !link->reaped && Clock::now() < limit) {
    co_await sleep_for(Milliseconds(20));
  }
}

void Monitor::resume() {
  paused_ = false;
  restart_deadlines();
  tick();
}

void Monitor::restart_deadlines() {
  for (Requests& requests : requests_) {
    requests.waiting_since = Clock::now();
  }
}

Task<> Monitor::listen(std::shared_ptr<Link> link) {
  while (link->owner != nullptr) {
    co_await wait_readable(link->socket.get());
    const auto answer = receive_message(link->socket);
    if (link->owner == nullptr) break;
    if (answer) {
      link->has_answered = true;
      link->owner->take(*answer);
    } else {
      link->owner->end_process();
    }
  }
  co_await wait_readable(link->process.get());
  wait_for_child(link->id);
  link->reaped = true;
}

Result<> Monitor::start_process() {
  TRY_ASSIGN(MonitorProcess process, MonitorProcess::start());
  link_ = std::make_shared<Link>(Link{std::move(process), this});
  spawn(executor_, "listening to the GPU monitor", listen(link_));
  for (std::size_t card = 0; card < cards_.size(); ++card) {
    if (is_asking(card)) send(card);
  }
  return {};
}

void Monitor::end_process() {
  if (!link_) return;
  link_->owner = nullptr;
  signal_process(link_->process, SIGKILL);
  ::shutdown(link_->socket.get(), SHUT_RDWR);
  link_.reset();
}

// A request that cannot be sent misses its deadline, or goes to the next process.
void Monitor::send(std::size_t card) {
  const Object request{{"card", card},
                       {"serial", requests_[card].asked},
                       {"last_full", requests_[card].last_full},
                       {"patience", deadline_.count()},
                       {"gpus", encode_gpus(cards_[card].gpus)}};
  std::ignore = send_message(link_->socket, request);
}

void Monitor::take(const Value& answer) {
  const auto card = static_cast<std::size_t>(answer["card"].integer());
  if (card >= cards_.size()) return;
  Requests& requests = requests_[card];
  requests.answered = answer["serial"].integer();
  requests.waiting_since = Clock::now();
  requests.overdue = false;
  receiver_(card, decode_reading(answer["reading"]));
}

}  // namespace gpu_runner::health
