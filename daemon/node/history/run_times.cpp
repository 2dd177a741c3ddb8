#include "daemon/node/history/run_times.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <utility>
#include <vector>

#include "protocol/job/trust.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view title = "gpu-runner run-times ";
constexpr std::int64_t format_version = 1;
constexpr std::size_t most_records = 4096;
constexpr std::chrono::milliseconds beyond_any_run = std::chrono::days(366);

fs::path record_file(const fs::path& state_folder, const Job& job, const std::string& pool,
                     const std::string& trust) {
  const auto file_of = [&](const std::string& repository) {
    const std::string key = join(
        {repository, trust, job.contexts["github"]["workflow"].string(), job.key, job.name, pool},
        "\n");
    return state_folder / "run-times" / sha256_hex(key).substr(0, 32);
  };
  fs::path file = file_of(repository_key(job));
  // The first release knew a repository by its URL alone.
  ::renameat2(AT_FDCWD, file_of(job.origin.repository_url).c_str(), AT_FDCWD, file.c_str(),
              RENAME_NOREPLACE);
  return file;
}

// The title and version, then a line of milliseconds for each run. Nothing for a newer format.
std::optional<RunHistory> read_history(const fs::path& file) {
  const auto lines = split(read_file(file, 4 * kib).value_or(""), '\n');
  RunHistory history;
  if (lines.empty() || !lines[0].starts_with(title)) return history;
  if (parse_integer(lines[0].substr(title.size())) > format_version) return std::nullopt;
  for (const std::string& line : lines) {
    const std::chrono::milliseconds run(parse_integer(line).value_or(-1));
    if (run.count() >= 0 && run < beyond_any_run) history.add(run);
  }
  return history;
}

void forget_oldest(const fs::path& folder) {
  const auto names = list_folder(folder);
  if (names.size() <= most_records) return;
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, std::string>> records;
  records.reserve(names.size());
  for (const std::string& name : names) {
    records.emplace_back(fs::last_write_time(folder / name, ignored), name);
  }
  std::ranges::sort(records);
  // A good part goes at once, so that this is rare.
  records.resize(records.size() - (most_records * 3 / 4));
  for (const auto& [time, name] : records) {
    fs::remove(folder / name, ignored);
  }
}

}  // namespace

RunTimes::RunTimes(const fs::path& state_folder, const Job& job, const std::string& pool)
    : own_(record_file(state_folder, job, pool, trust_level(job))),
      of_branches_(record_file(state_folder, job, pool, "branch")) {}

std::optional<RunTime> RunTimes::estimate() const {
  const auto own = read_history(own_).value_or(RunHistory()).estimate();
  if (own || own_ == of_branches_) return own;
  return read_history(of_branches_).value_or(RunHistory()).estimate();
}

Result<> RunTimes::record(std::chrono::milliseconds run, Outcome outcome) const {
  auto history = read_history(own_);
  if (!history) return {};
  if (outcome != Outcome::success && !history->is_outlasted_by(run)) return {};
  const bool is_new = history->runs().empty();
  history->add(run);
  std::string text = fmt::format("{}{}\n", title, format_version);
  for (const auto each : history->runs()) {
    text += fmt::format("{}\n", each.count());
  }
  // Not replace_file(): waiting for the disk would slow every job, and a lost record does no harm.
  const fs::path aside = own_.string() + "." + random_hex(4);
  TRY(make_folders(own_.parent_path(), 0700));
  TRY(replace_unsynced(own_, aside, text));
  if (is_new) forget_oldest(own_.parent_path());
  return {};
}

}  // namespace gpu_runner
