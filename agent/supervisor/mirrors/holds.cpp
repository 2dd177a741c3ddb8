#include "agent/supervisor/mirrors/holds.hpp"

#include <sys/socket.h>

namespace gpu_runner {

Result<StoreHolds> StoreHolds::make() {
  TRY_ASSIGN(SocketPair sockets, make_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK));
  return StoreHolds(std::move(sockets));
}

// A lock lasts while its descriptor is on the way, so the supervisor need not hurry to collect it.
Result<> StoreHolds::add(const Hold& hold, const Fd& lock) const {
  return send_envelope(sockets_.first, hold.path + '\0' + hold.lent_to, lock);
}

std::vector<Hold> StoreHolds::collect() {
  while (auto envelope = receive_envelope(sockets_.second)) {
    const auto end = envelope->text.find('\0');
    const Hold hold{envelope->text.substr(0, end), envelope->text.substr(end + 1)};
    held_.try_emplace(hold.path, hold, std::move(envelope->attached));
  }
  std::vector<Hold> all;
  all.reserve(held_.size());
  for (const auto& [path, held] : held_) {
    all.push_back(held.first);
  }
  return all;
}

}  // namespace gpu_runner
