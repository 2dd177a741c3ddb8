#include "daemon/queue/queue.hpp"

namespace gpu_runner {

Reservation& Reservation::operator=(Reservation&& other) noexcept {
  give_back();
  pool_ = other.pool_;
  room_ = std::move(other.room_);
  sources_ = std::move(other.sources_);
  return *this;
}

void Reservation::give_back() {
  if (!room_) return;
  room_.reset();
  sources_.notify();
}

std::shared_ptr<Room> Reservation::use_for(const Pool& pool) {
  if (&pool != pool_) give_back();
  return std::move(room_);
}

}  // namespace gpu_runner
