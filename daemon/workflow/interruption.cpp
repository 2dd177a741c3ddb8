#include "daemon/workflow/interruption.hpp"

#include <utility>

namespace gpu_runner {
namespace {

auto severity(const Interruption& interruption) {
  return std::pair(interruption.reason, interruption.reach);
}

}  // namespace

Interrupter::Listener::Listener(Interrupter& source, Handler handler)
    : source_(source),
      place_(source.handlers_.insert(source.handlers_.end(), std::move(handler))) {}

void Interrupter::raise(Interruption interruption) {
  if (raised_ && severity(interruption) <= severity(*raised_)) return;
  raised_ = std::move(interruption);
  for (const auto& handler : handlers_) {
    handler(*raised_);
  }
}

}  // namespace gpu_runner
