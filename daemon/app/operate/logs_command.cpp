#include <thread>

#include "daemon/app/commands.hpp"
#include "daemon/app/log_printer.hpp"
#include "daemon/app/operate/find_job.hpp"
#include "daemon/state/job_folder.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

// Gives the job's result, if it has one by the time that reading stops.
Result<Value> read_journal(const JobFolder& folder, bool follow,
                           const std::function<void(const JournalRecord&)>& take) {
  TRY_ASSIGN(JournalReader reader, JournalReader::open(folder.journal()));
  // It stands if the daemon is gone, and nobody closes the job.
  Value agents_result;
  for (;;) {
    // Asked first: what was written before the lock was given up is then read below.
    const bool abandoned = follow && folder.try_lock().value_or(std::nullopt).has_value();
    while (const auto record = reader.next()) {
      take(*record);
      if (const auto* end = std::get_if<JobEnded>(&record->event)) return to_string(end->result);
      const auto* steps = std::get_if<StepsEnded>(&record->event);
      if (steps != nullptr) agents_result = to_string(steps->ending.result);
    }
    if (!follow || abandoned || std::fflush(stdout) != 0) return agents_result;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

// Written piece by piece, as a log may not fit in memory.
Result<> print_as_json(const JobFolder& folder, bool follow) {
  TRY(JournalReader::open(folder.journal()));
  fmt::print(R"({{"id": {}, "lines": [)", to_json(folder.id()));
  const char* separator = "\n  ";
  const auto print_line = [&](const JournalRecord& record) {
    const auto* line = std::get_if<LogLine>(&record.event);
    if (line != nullptr) fmt::print("{}{}", std::exchange(separator, ",\n  "), to_json(line->text));
  };
  TRY_ASSIGN(const Value result, read_journal(folder, follow, print_line));
  fmt::print("\n], \"result\": {}}}\n", to_json(result));
  return {};
}

}  // namespace

Result<int> logs_command(const Invocation& invocation, const std::string& job, bool follow) {
  TRY_ASSIGN(const JobFolder folder, find_job(invocation.state_folder, job));
  if (invocation.json) {
    TRY(print_as_json(folder, follow));
    return EXIT_SUCCESS;
  }
  LogPrinter printer{Terminal(stdout)};
  TRY(read_journal(folder, follow, [&](const JournalRecord& record) { printer.print(record); }));
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
