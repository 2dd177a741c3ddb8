// `history`.
#include <ctime>

#include "config/values.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/terminal.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Rows = std::vector<std::vector<std::string>>;

Result<Timestamp> parse_since(const std::string& text) {
  if (text.empty()) return Timestamp();
  std::tm date{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%d", &date);
  if (rest != nullptr && *rest == '\0') return Timestamp(std::chrono::seconds(::timegm(&date)));
  if (text.ends_with('d')) {
    const auto days = parse_integer(text.substr(0, text.size() - 1)).value_or(-1);
    if (days >= 0 && days < 100'000) return now() - std::chrono::days(days);
  }
  if (const auto duration = parse_duration(text)) return now() - *duration;
  return bad_input("--since takes a time such as 90m, 12h or 7d, or a date such as 2026-03-01");
}

std::string duration_cell(const Value& seconds) {
  const std::chrono::duration<double> duration(seconds.number());
  return describe_duration(std::chrono::duration_cast<std::chrono::microseconds>(duration));
}

Style style_of(const std::string& result) {
  if (result == "success") return Style::green;
  return result == "failure" ? Style::red : Style::yellow;
}

Rows job_rows(const Terminal& terminal, const Array& jobs) {
  constexpr std::size_t to_the_minute = 16;
  Rows rows{{"JOB", "ENDED (UTC)", "TOOK", "POOL", "RESULT", "VERDICT", "REPOSITORY", "NAME"}};
  for (const Value& job : jobs) {
    const std::string& result = job["result"].string();
    rows.push_back({job["id"].string(),
                    replace_all(job["ended"].string().substr(0, to_the_minute), "T", " "),
                    duration_cell(job["run_seconds"]), job["pool"].string(),
                    terminal.styled(style_of(result), result), job["verdict"]["kind"].string(),
                    name_cell(job["repository"].string()), name_cell(job["name"].string())});
  }
  return rows;
}

Rows repository_rows(const Array& repositories) {
  Rows rows{{"REPOSITORY", "JOBS", "FAILED", "GPU-HOURS", "CPU-HOURS"}};
  for (const Value& sums : repositories) {
    rows.push_back({name_cell(sums["repository"].string()), std::to_string(sums["jobs"].integer()),
                    std::to_string(sums["failures"].integer()),
                    fmt::format("{:.2f}", sums["gpu_hours"].number()),
                    fmt::format("{:.2f}", sums["cpu_hours"].number())});
  }
  return rows;
}

void print_history(const Value& found) {
  const Terminal terminal(stdout);
  const Array& jobs = found["jobs"].array();
  const std::int64_t count = found["count"].integer();
  if (count == 0) {
    terminal.print_line("No such job has ended on this node.");
    return;
  }
  if (!jobs.empty()) {
    terminal.print_table(job_rows(terminal, jobs));
    const auto more = count - std::ssize(jobs);
    if (more > 0) terminal.print_line(fmt::format("and {} more; --limit lists them", more));
    terminal.print_line("");
  }
  terminal.print_table(repository_rows(found["repositories"].array()));
}

}  // namespace

Result<int> history_command(const Invocation& invocation, const HistoryOptions& options) {
  history::Filter filter = options.filter;
  TRY_ASSIGN(filter.since, parse_since(options.since));
  TRY_ASSIGN(const Value found, history::search(invocation.state_folder, filter));
  if (invocation.json) {
    print_json(found);
  } else {
    print_history(found);
  }
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
