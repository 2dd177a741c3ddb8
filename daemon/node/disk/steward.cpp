#include "daemon/node/disk/steward.hpp"

#include "daemon/loop/async.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/disk/collect.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// An inventory reads every stored file's size.
constexpr auto usual_pause = 10min;
constexpr auto pause_in_shortage = 1min;

// Whether anything went.
bool collect_and_log(const fs::path& state_folder, const DiskSpace& space) {
  const GcReport report = collect_garbage(state_folder, space, GcMode::evict);
  DiskAmount evicted;
  for (const auto& item : report.evicted) {
    evicted += item.size;
  }
  if (evicted.inodes > 0) {
    log_info("evicted {} of what was least recently used", describe_size(evicted.bytes));
  }
  for (const auto& problem : report.problems) {
    log_warning("{}", problem);
  }
  return evicted.inodes > 0 && report.problems.empty();
}

}  // namespace

DiskBudget::DiskBudget(fs::path state_folder, const Settings& settings)
    : state_folder_(std::move(state_folder)), settings_(settings) {
  look();
}

bool DiskBudget::look() {
  const DiskSpace space = measure_space(state_folder_, settings_);
  const bool was_low = !shortage_.empty();
  shortage_ = space.is_low() ? describe_shortage(state_folder_, space) : "";
  if (space.is_low() == was_low) return false;
  if (was_low) {
    log_info("the disk has room again");
  } else {
    log_warning("taking no jobs: {}", shortage_);
    hurry();
  }
  return was_low;
}

Task<> DiskBudget::tidy() {
  if (tidying_ || !(take_turn() || hurried_)) co_return;
  tidying_ = true;
  bool has_evicted = false;
  const std::function<void()> work = [this, &has_evicted] {
    has_evicted = collect_and_log(state_folder_, measure_space(state_folder_, settings_));
  };
  do {
    hurried_ = false;
    co_await run_blocking(work);
    // A running job may have taken the room at once.
  } while (hurried_ || (has_evicted && measure_space(state_folder_, settings_).is_low()));
  tidying_ = false;
}

// The time of the last collection is that of a file, because each `run` is a process of its own.
bool DiskBudget::take_turn() const {
  const bool low = !shortage_.empty();
  const fs::path stamp = state_folder_ / "gc.lock";
  const auto time = fs::file_time_type::clock::now();
  std::error_code error;
  const auto age = std::chrono::abs(time - fs::last_write_time(stamp, error));
  if (error) return !write_file(stamp, "", 0600) || low;
  if (age < (low ? pause_in_shortage : usual_pause)) return false;
  fs::last_write_time(stamp, time, error);
  return true;
}

Result<> make_room(const fs::path& state_folder, const Settings& settings) {
  DiskSpace space = measure_space(state_folder, settings);
  if (!space.is_low()) return {};
  collect_and_log(state_folder, space);
  space = measure_space(state_folder, settings);
  if (!space.is_low()) return {};
  return fail("{}", describe_shortage(state_folder, space));
}

}  // namespace gpu_runner
