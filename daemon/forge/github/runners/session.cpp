#include "daemon/forge/github/runners/session.hpp"

#include <utility>

#include "protocol/github/call.hpp"

namespace gpu_runner {

RunnerSession::RunnerSession(CreatedObjects& created, Listener& listener, TakeOver take_over)
    : created_(created), listener_(listener), take_over_(take_over) {
  const auto& sessions = created_.entries(CreatedObjects::Kind::session);
  const auto left = sessions.find(listener_.identity().name);
  if (left != sessions.end()) own_ = left->second;
}

void RunnerSession::inherit() {
  if (!own_) own_ = "";
}

Task<GitHubResult<>> RunnerSession::open() {
  auto opened = co_await listener_.open_session();
  if (!opened && cause_of(opened.error()) == Cause::session_conflict && own_ &&
      !(own_->empty() && listener_.identity().broker_url.empty())) {
    CO_TRY(co_await listener_.delete_session(*own_));
    remember(std::nullopt);
    opened = co_await listener_.open_session();
  }
  if (opened) remember(listener_.session_id());
  if (!opened && opened.error().maybe_done && !own_) remember("");
  co_return opened;
}

Task<GitHubResult<>> RunnerSession::close() {
  CO_TRY(co_await listener_.close_session());
  remember(std::nullopt);
  co_return GitHubResult<>();
}

void RunnerSession::forget() {
  remember(std::nullopt);
  listener_.forget_session();
}

void RunnerSession::remember(std::optional<std::string> id) {
  const Identity& identity = listener_.identity();
  own_ = std::move(id);
  if (!own_) {
    created_.erase(CreatedObjects::Kind::session, identity.name);
  } else if (take_over_ == TakeOver::always || identity.broker_url.empty()) {
    // At the broker, which needs no id, inherit() is enough for a runner with a job.
    created_.set(CreatedObjects::Kind::session, identity.name, *own_);
  }
}

}  // namespace gpu_runner
