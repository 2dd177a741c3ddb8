#include "agent/worker/steps/state.hpp"

#include "agent/worker/job/watch.hpp"
#include "support/text.hpp"

namespace gpu_runner {

JobState JobState::copy_for_background() const {
  JobState copy(env_);
  copy.path_ = path_;
  copy.containers_ = containers_;
  copy.failed_ = failed_;
  return copy;
}

void JobState::apply(const Exports& exports) {
  for (const auto& pair : exports.env) {
    env_.set(pair.first, pair.second);
    applied_.env.push_back(pair);
  }
  for (const auto& folder : exports.path) {
    std::erase(path_, folder);
    path_.insert(path_.begin(), folder);
    applied_.path.push_back(folder);
  }
}

std::string JobState::search_path(const std::string& base) const {
  if (path_.empty()) return base;
  return join(path_, ":") + (base.empty() ? "" : ":" + base);
}

Outcome JobState::status() const {
  const StopOrder interruption = job_interruption();
  if (interruption == StopOrder::shutdown) return Outcome::failure;
  if (interruption != StopOrder::none) return Outcome::cancelled;
  return failed_ ? Outcome::failure : Outcome::success;
}

Outcome worse_of(Outcome a, Outcome b) {
  if (a == Outcome::cancelled || b == Outcome::cancelled) return Outcome::cancelled;
  return a == Outcome::failure || b == Outcome::failure ? Outcome::failure : Outcome::success;
}

}  // namespace gpu_runner
