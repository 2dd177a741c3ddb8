#include "daemon/forge/github/job/notebook.hpp"

#include <utility>

#include "daemon/loop/log.hpp"

namespace gpu_runner {

Notebook::Notebook(Executor executor, std::optional<Docket> docket, std::string subject)
    : executor_(std::move(executor)), docket_(std::move(docket)), subject_(std::move(subject)) {}

void Notebook::load() {
  if (!docket_) return;
  const auto stored = docket_->load_progress();
  if (!stored) {
    log_warning("{}: its logs are sent from their start: {}", subject_, stored.error().message);
    // That is a newer format.
    writable_ = stored.error().kind != ErrorKind::bad_input;
  } else if (!docket_->is_from_earlier_boot()) {
    // After a loss of power, the journal may lack what the notes speak of.
    notes_ = stored->object();
  }
}

void Notebook::set(std::string key, Value note) {
  notes_.set(std::move(key), std::move(note));
  if (!docket_ || !writable_) return;
  const bool is_idle = written_ == made_;
  ++made_;
  if (is_idle) spawn(executor_, subject_, write(shared_from_this(), *docket_));
}

Task<> Notebook::flush() {
  const std::uint64_t wanted = made_;
  while (written_ < wanted) {
    co_await wrote_.wait();
  }
}

Task<> Notebook::remove_docket() {
  const std::optional<Docket> docket = std::exchange(docket_, std::nullopt);
  if (!docket) co_return;
  co_await flush();
  Result<> removed;
  const std::function<void()> work = [&] { removed = docket->remove(); };
  co_await run_blocking(work);
  if (!removed) log_warning("{}: {}", subject_, removed.error().message);
}

Task<> Notebook::write(std::shared_ptr<Notebook> self, Docket docket) {
  while (self->written_ < self->made_) {
    const std::uint64_t made = self->made_;
    const Value notes = self->notes_;
    Result<> saved;
    const std::function<void()> work = [&] { saved = docket.save_progress(notes); };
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
