#include "agent/supervisor/disk/disk_guard.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "agent/supervisor/cgroup/usage.hpp"
#include "agent/supervisor/disk/disk_image.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// In a millisecond: about the fastest that a job writes.
constexpr DiskAmount fastest_writing{.bytes = 4 << 20, .inodes = 500};
// The kernel counts at least this much for each file that a process writes to.
constexpr std::int64_t page_bytes = 4096;

// A full disk has no room for a new file, so a marker is made in advance and then renamed.
fs::path blank_marker(const fs::path& job_folder) {
  return job_folder / "disk-has-room";
}

void mark_as_met(const fs::path& job_folder) {
  ::rename(blank_marker(job_folder).c_str(), full_disk_marker(job_folder).c_str());
}

void mark_as_filled(const fs::path& job_folder) {
  mark_as_met(job_folder);
  ::rename(full_disk_marker(job_folder).c_str(), out_of_disk_marker(job_folder).c_str());
}

bool has_filled_its_image(const fs::path& tree) {
  if (!has_disk_image(tree)) return false;
  const DiskAmount free = room_of(tree).free;
  return free.bytes < static_cast<std::int64_t>(mib) || free.inodes == 0;
}

Failure stopped_for(DiskUnit unit, const DiskAmount& used, const DiskAmount& free) {
  const auto describe = [&](const DiskAmount& amount) {
    return unit == &DiskAmount::bytes ? describe_size(static_cast<std::uint64_t>(amount.bytes))
                                      : counted(amount.inodes, "inode");
  };
  return fail(
      "The job was stopped because it was filling the runner's disk: its files take {}, with {} "
      "left. Write less, or give that disk more room.",
      describe(used), describe(free));
}

}  // namespace

DiskGuard::DiskGuard(const HostSpec& spec, const JobPaths& paths, pid_t first_process,
                     std::span<VolumeAdditions> volumes)
    : job_folder_(spec.job_folder),
      job_(open_process(first_process)),
      use_(spec, paths, first_process, volumes) {
  std::ignore = write_file(blank_marker(job_folder_), "");
}

DiskGuard::~DiskGuard() {
  ::unlink(blank_marker(job_folder_).c_str());
}

Result<> DiskGuard::look() {
  if (next_look_ == Clock::time_point::max()) return {};
  const auto began = Clock::now();
  next_look_ = began + 1s;
  if (has_filled_its_image(JobPaths::tree_of(job_folder_))) mark_as_filled(job_folder_);
  for (const DiskUse::Disk& disk : use_.disks()) {
    const DiskRoom room = room_of(disk.folder);
    Record& record = records_[disk.device];
    plan_next_look(room, record);
    record.last_free = room.free;
    if (!std::exchange(record.was_full, room.is_full()) && room.is_full()) note_full_disk(disk);
    if (auto verdict = judge(disk, room, record); !verdict) {
      mark_as_filled(job_folder_);
      const bool is_full = room_of(disk.folder).is_full();
      if (is_full) note_full_disk(disk);
      // A job that has ended in time may have passed, and then keeps what it has stored.
      if ((is_full || !is_readable(job_.get())) && has_filled_stores(record)) to_clear_ = disk;
      next_look_ = Clock::time_point::max();
      return verdict;
    }
  }
  last_look_ = began;
  return {};
}

void DiskGuard::clear_up() {
  if (!to_clear_) return;
  const DiskAmount lost = use_.remove_from_stores(*to_clear_);
  if (lost.inodes == 0) return;
  // The job's log gets this. Not fmt::print, which throws if the disk is full.
  std::ignore =
      write_all(STDERR_FILENO, fmt::format("Deleted {} with {} that it had added to volumes.\n",
                                           counted(lost.inodes, "file"),
                                           describe_size(static_cast<std::uint64_t>(lost.bytes))));
}

// Its stores hold more of it than its own places do.
bool DiskGuard::has_filled_stores(const Record& record) {
  return std::ranges::any_of(disk_units,
                             [&](DiskUnit unit) { return record.share.*unit > record.own.*unit; });
}

// Before the reserve can be reached, and very soon if the disk is filling at a rate that would end
// it.
void DiskGuard::plan_next_look(const DiskRoom& room, const Record& record) {
  const auto since = std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - last_look_);
  for (const DiskUnit unit : disk_units) {
    if (room.size.*unit == 0) continue;
    const std::int64_t spare = room.free.*unit - room.reserve().*unit;
    auto wait = std::clamp(1ms * (spare / fastest_writing.*unit / 2), 50ms, 1000ms);
    const std::int64_t rate = (record.last_free.*unit - room.free.*unit) / (since.count() + 1);
    if (rate > 0) wait = std::clamp(1ms * (room.free.*unit / rate / 16), 5ms, wait);
    next_look_ = std::min(next_look_, Clock::now() + wait);
  }
}

// The others are told, as the room may be back before their next look.
void DiskGuard::note_full_disk(const DiskUse::Disk& disk) const {
  mark_as_met(job_folder_);
  if (disk.folder != job_folder_) return;
  for (const auto& id : list_folder(job_folder_.parent_path())) {
    mark_as_met(job_folder_.parent_path() / id);
  }
}

Result<> DiskGuard::judge(const DiskUse::Disk& disk, const DiskRoom& room, Record& record) {
  const DiskAmount reserve = room.reserve();
  std::vector<DiskUnit> critical;
  bool is_due = false;
  for (const DiskUnit unit : disk_units) {
    const std::int64_t free = room.free.*unit;
    record.free.*unit = std::max(record.free.*unit, free);
    const std::int64_t lost = record.free.*unit - free;
    if (lost <= reserve.*unit / 4) continue;
    const std::int64_t spare = free - reserve.*unit;
    if (spare < 0) critical.push_back(unit);
    // Once a quarter of the spare room has gone. A job is blamed for a third, and must not be for
    // what it wrote before another filled the rest.
    is_due |= free < 16 * reserve.*unit && 3 * lost > spare;
  }
  if (!is_due) return {};

  const DiskAmount lost = record.free - room.free;
  const DiskAmount before = record.own + record.share;
  // If no job was stopped at the last time, many are filling the disk together.
  const std::int64_t one_in = std::exchange(record.was_critical, !critical.empty()) ? 10 : 3;
  const auto blame = [&](const DiskAmount& used) -> Result<> {
    for (const DiskUnit unit : critical) {
      // The end of a small job would help nobody.
      if (used.*unit < reserve.*unit / 2 || (used - before).*unit < lost.*unit / one_in) continue;
      return stopped_for(unit, used, room.free);
    }
    return {};
  };
  // What is quick to measure comes first, as the disk goes on filling.
  if (!critical.empty()) TRY(blame(use_.own(disk) + record.share));
  measure(disk, record);
  record.free = room.free;
  return blame(record.own + record.share);
}

// Of the growth of stores that others use too, a job is charged no more than it has written outside
// its own places in the same time.
void DiskGuard::measure(const DiskUse::Disk& disk, Record& record) {
  const Record before = record;
  record.own = use_.own(disk);
  record.in_stores = use_.in_stores(disk);
  record.written = use_.bytes_written(disk);
  DiskAmount grown = record.in_stores - before.in_stores;
  if (use_.shares_stores()) {
    const std::int64_t at_home = std::max<std::int64_t>((record.own - before.own).bytes, 0);
    const std::int64_t rest = std::max<std::int64_t>(record.written - before.written - at_home, 0);
    grown = {std::min(grown.bytes, rest), std::min(grown.inodes, rest / page_bytes)};
  }
  for (const DiskUnit unit : disk_units) {
    record.share.*unit = std::max<std::int64_t>(record.share.*unit + grown.*unit, 0);
  }
}

}  // namespace gpu_runner
