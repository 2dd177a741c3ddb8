// Shows the records of one job's journal to a person.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "daemon/app/terminal.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// The colour of a result's name.
[[nodiscard]] Style style_of(Outcome outcome);

// Step headings, log lines with their tags rendered, summaries, and the job's result. Text from
// the job is sanitized. The caller flushes the terminal.
class LogPrinter {
 public:
  explicit LogPrinter(const Terminal& terminal) : terminal_(terminal) {}

  // Printed as it is before every line from now on.
  void set_prefix(std::string prefix) { prefix_ = std::move(prefix); }

  void print(const JournalRecord& record);

 private:
  struct OpenStep {
    std::string name;
    Timestamp start;
    bool announced = false;
    bool in_group = false;
  };

  // A step's heading waits for its first line, as only its end tells that it was skipped.
  OpenStep& announce(int number);
  void print_log_line(OpenStep& step, std::string_view text);
  void print_step_end(const JournalRecord& record, Outcome conclusion);
  void print_summary(std::string_view markdown);
  void print_line(std::string_view indent, Style style, std::string_view text);

  Terminal terminal_;
  std::string prefix_;
  std::map<int, OpenStep> open_steps_;
  // Stands for a step that is not open, and for the job itself.
  OpenStep no_step_;
  int last_announced_ = 0;
  // Kept for its capacity.
  std::string line_;
};

}  // namespace gpu_runner
