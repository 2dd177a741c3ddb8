#include "daemon/forge/github/job/notebook.hpp"

#include <utility>

#include "daemon/loop/log.hpp"

namespace gpu_runner {

ReportProgress::ReportProgress(Executor executor, std::optional<PendingJob> pending,
                               std::string subject)
    : executor_(std::move(executor)), pending_(std::move(pending)), subject_(std::move(subject)) {}

void ReportProgress::load() {
  if (!pending_) return;
  const auto stored = pending_->load_progress();
  if (!stored) {
    log_warning("{}: its logs are sent from their start: {}", subject_, stored.error().message);
    // That is a newer format.
    writable_ = stored.error().kind != ErrorKind::bad_input;
  } else if (!pending_->is_from_earlier_boot()) {
    // After a loss of power, the journal may lack what the notes speak of.
    notes_ = stored->object();
  }
}

void ReportProgress::set(std::string key, Value note) {
  notes_.set(std::move(key), std::move(note));
  if (!pending_ || !writable_) return;
  const bool is_idle = written_ == made_;
  ++made_;
  if (is_idle) spawn(executor_, subject_, write(shared_from_this(), *pending_));
}

Task<> ReportProgress::flush() {
  const std::uint64_t wanted = made_;
  while (written_ < wanted) {
    co_await wrote_.wait();
  }
}

Task<> ReportProgress::remove_pending_job() {
  const std::optional<PendingJob> pending = std::exchange(pending_, std::nullopt);
  if (!pending) co_return;
  co_await flush();
  Result<> removed;
  const std::function<void()> work = [&] { removed = pending->remove(); };
  co_await run_blocking(work);
  if (!removed) log_warning("{}: {}", subject_, removed.error().message);
}

Task<> ReportProgress::write(std::shared_ptr<ReportProgress> self, PendingJob pending) {
  while (self->written_ < self->made_) {
    const std::uint64_t made = self->made_;
    const Value notes = self->notes_;
    Result<> saved;
    const std::function<void()> work = [&] { saved = pending.save_progress(notes); };
    co_await run_blocking(work);
    if (!saved && !self->failing_) {
      log_warning("{}: its report goes on, but {}", self->subject_, saved.error().message);
    }
    self->failing_ = !saved;
    self->written_ = made;
    self->wrote_.notify();
  }
}

}  // namespace gpu_runner
