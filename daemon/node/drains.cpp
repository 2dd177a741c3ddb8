#include "daemon/node/drains.hpp"

#include "daemon/gpu/card.hpp"
#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

std::string name_of(const std::string& subject) {
  return subject == whole_node ? "the node" : "GPU " + subject;
}

}  // namespace

Drains::Drains(fs::path state_folder, std::function<void()> on_change)
    : state_folder_(std::move(state_folder)), on_change_(std::move(on_change)) {
  take(load_drains(state_folder_));
}

void Drains::look() {
  DrainMap stored = load_drains(state_folder_);
  if (stored == drains_) return;
  take(std::move(stored));
  on_change_();
}

bool Drains::covers(const Gpu& gpu) const {
  return !drains_.empty() && drains_.contains(health::card_id(gpu));
}

void Drains::take(DrainMap drains) {
  for (const auto& [subject, drain] : drains) {
    if (!drains_.contains(subject)) log_info("{} is drained: {}", name_of(subject), drain.reason);
  }
  for (const auto& earlier : drains_) {
    if (!drains.contains(earlier.first)) log_info("{} is resumed", name_of(earlier.first));
  }
  drains_ = std::move(drains);
  pause_reason_.clear();
  if (const auto node = drains_.find(whole_node); node != drains_.end()) {
    pause_reason_ =
        fmt::format("it is drained ({}); 'gpu-runner resume' ends that", node->second.reason);
  }
}

}  // namespace gpu_runner
