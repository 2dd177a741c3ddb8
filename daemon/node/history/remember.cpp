#include "daemon/node/history/remember.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "daemon/loop/log.hpp"
#include "daemon/node/history/cache_use.hpp"
#include "daemon/node/history/database.hpp"
#include "daemon/node/history/facts.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::history {
namespace {

using std::chrono::microseconds;

constexpr int kept_records = 200'000;

microseconds length_of(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + microseconds(time.tv_nsec / 1000);
}

double seconds_between(Timestamp from, Timestamp to) {
  return std::chrono::duration<double>(std::max(to - from, microseconds(0))).count();
}

bool has_last_word(const JobFolder& folder) {
  auto reader = JournalReader::open(folder.journal());
  const auto last = reader ? reader->find_last() : std::nullopt;
  return last && std::holds_alternative<StepsEnded>(last->event);
}

// A job may be closed long after its end, if the daemon or the machine was down.
Timestamp end_of(const JobFolder& folder) {
  struct stat status{};
  timespec uptime{};
  if (::stat(folder.journal().c_str(), &status) != 0) return now();
  ::clock_gettime(CLOCK_BOOTTIME, &uptime);
  const Timestamp written(length_of(status.st_mtim));
  return written < now() - length_of(uptime) || has_last_word(folder) ? written : now();
}

Object make_record(const JobFolder& folder, const Facts& facts, const JobEnded& ending,
                   Timestamp ended) {
  const Timestamp started = facts.started.value_or(ended);
  const double run = seconds_between(started, ended);
  Object record{{"id", folder.id()}};
  record.merge(describe(facts));
  record.merge({{"ended", to_rfc3339(ended)},
                {"result", to_string(ending.result)},
                {"verdict", ending.verdict},
                {"wait_seconds", seconds_between(facts.accepted, started)},
                {"run_seconds", run},
                {"gpu_seconds", run * static_cast<double>(facts.gpus.size())},
                {"cpu_seconds", ending.usage["cpu_seconds"]},
                {"peak_memory_bytes", ending.usage["peak_memory_bytes"]},
                {"caches", count_cache_use(folder.journal())}});
  return record;
}

Result<> insert(const JobFolder& folder, const Facts& facts, const JobEnded& ending) {
  const Timestamp ended = std::max(end_of(folder), facts.started.value_or(facts.accepted));
  const Array values{folder.id(), facts.accepted.time_since_epoch().count(),
                     ended.time_since_epoch().count(), now().time_since_epoch().count(),
                     to_json(make_record(folder, facts, ending, ended))};
  const fs::path state_folder = folder.path().parent_path().parent_path();
  TRY_ASSIGN(Database database, Database::open_or_create(state_folder));
  TRY(database.query(
      "INSERT OR IGNORE INTO jobs (id, accepted, ended, recorded, record) VALUES (?, ?, ?, ?, ?)",
      values));
  TRY(database.query("DELETE FROM jobs WHERE sequence <= last_insert_rowid() - ?", {kept_records}));
  return {};
}

}  // namespace

void remember(const JobFolder& folder, const JobEnded& ending) {
  const auto facts = read_facts(folder);
  if (!facts) return;
  const auto added = insert(folder, *facts, ending);
  if (!added) log_warning("job {} is not in the history: {}", folder.id(), added.error().message);
}

// While one connection is open, SQLite neither reads its log anew for another nor merges it after.
void remember_many(const fs::path& state_folder, const std::function<void()>& work) {
  const auto held = Database::open_or_create(state_folder);
  work();
}

}  // namespace gpu_runner::history
