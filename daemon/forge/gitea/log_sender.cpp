#include "daemon/forge/gitea/log_sender.hpp"

#include <chrono>

#include "daemon/loop/async.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;

// A forge that takes states but never rows must still get the result.
constexpr int most_refusals = 10;

}  // namespace

Task<GiteaResult<bool>> LogSender::send_for(Milliseconds limit) {
  if (!knows_place_ && !given_up_) CO_TRY(co_await find_place());
  const auto end = Clock::now() + limit;
  while (!given_up_ && Clock::now() < end) {
    const LogBatch& batch = log_.next_batch();
    if (batch.rows.empty()) {
      co_await sleep_for(Milliseconds(0));
    } else {
      CO_TRY_ASSIGN(const bool taken, co_await send_batch(batch));
      if (!taken) co_return false;
    }
    if (!log_.behind()) break;
  }
  co_return true;
}

bool LogSender::count_refusal() {
  if (++refusals_ >= most_refusals) given_up_ = true;
  return given_up_;
}

// A batch without rows stores nothing, and is answered with the number of rows that are stored.
Task<GiteaResult<void>> LogSender::find_place() {
  const LogBatch empty;
  CO_TRY_ASSIGN(const std::int64_t stored, co_await client_.update_log(task_, empty));
  log_.resume_at(stored);
  knows_place_ = true;
  co_return GiteaResult<void>();
}

Task<GiteaResult<bool>> LogSender::send_batch(const LogBatch& batch) {
  const auto stored = co_await client_.update_log(task_, batch);
  if (!stored) {
    given_up_ = stored.error().kind == GiteaError::Kind::log_sealed;
    // Most likely an earlier daemon has sent these closing lines, and nothing is amiss.
    if (given_up_ && batch.last && most_acknowledged_ == 0) co_return true;
    if (stored.error().kind == GiteaError::Kind::rejected) log_.shrink_batches();
    co_return tl::unexpected(stored.error());
  }
  const std::int64_t before = log_.acknowledged();
  log_.acknowledge(*stored);
  if (log_.acknowledged() > most_acknowledged_) {
    most_acknowledged_ = log_.acknowledged();
    refusals_ = 0;
  }
  co_return log_.acknowledged() > before;
}

}  // namespace gpu_runner
