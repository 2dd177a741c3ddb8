// Shows the records of one job's journal to a person.
#pragma once

#include <string>
#include <string_view>

#include "daemon/cli/terminal.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// Step headings, log lines with their tags rendered, summaries, and the job's result. Text from
// the job is sanitized. The caller flushes the terminal.
class LogPrinter {
 public:
  explicit LogPrinter(const Terminal& terminal) : terminal_(terminal) {}

  // Printed as it is before every line from now on.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  void print(const JournalRecord& record);

 private:
  void print_log_line(std::string_view text);
  void print_heading();
  void print_step_end(const JournalRecord& record, Outcome conclusion);
  void print_summary(std::string_view markdown);
  void print_line(std::string_view indent, std::string_view text);

  Terminal terminal_;
  std::string prefix_;
};

}  // namespace gpu_runner
