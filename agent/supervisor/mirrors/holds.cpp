#include "agent/supervisor/mirrors/holds.hpp"

#include <sys/socket.h>

namespace gpu_runner {

Result<StoreHolds> StoreHolds::make() {
  TRY_ASSIGN(SocketPair sockets, make_socket_pair(SOCK_SEQPACKET | SOCK_NONBLOCK));
  return StoreHolds(std::move(sockets));
}

// A lock lasts while its descriptor is on the way, so the supervisor need not hurry to collect it.
Result<> StoreHolds::add(const Hold& hold, const Fd& lock) const {
  return send_packet(sockets_.first, "the job's supervisor", hold.path + '\0' + hold.lent_to, lock);
}

std::vector<Hold> StoreHolds::collect() {
  while (auto packet = receive_packet(sockets_.second)) {
    const auto end = packet->text.find('\0');
    const Hold hold{packet->text.substr(0, end), packet->text.substr(end + 1)};
    held_.try_emplace(hold.path, hold, std::move(packet->attached));
  }
  std::vector<Hold> all;
  all.reserve(held_.size());
  for (const auto& [path, held] : held_) {
    all.push_back(held.first);
  }
  return all;
}

}  // namespace gpu_runner
