#include "daemon/app/log_printer.hpp"

#include <array>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A journal is untrusted, and could start steps without end.
constexpr std::size_t max_open_steps = 256;

constexpr std::string_view step_indent = "  ";
constexpr std::string_view group_indent = "  │ ";

struct Tag {
  std::string_view written;
  std::string_view shown;
  Style style;
};

constexpr std::array tags{
    Tag{"##[error]", "Error: ", Style::red},    Tag{"##[warning]", "Warning: ", Style::yellow},
    Tag{"##[notice]", "Notice: ", Style::cyan}, Tag{"##[debug]", "Debug: ", Style::dim},
    Tag{"##[command]", "$ ", Style::blue},      Tag{"[command]", "$ ", Style::blue},
    Tag{"##[section]", "", Style::bold},
};

std::string place_of(const Annotation& annotation) {
  std::string place = "at " + annotation.file;
  if (annotation.line > 0) place += fmt::format(":{}", annotation.line);
  if (annotation.line > 0 && annotation.column > 0) place += fmt::format(":{}", annotation.column);
  return place;
}

}  // namespace

Style style_of(Outcome outcome) {
  constexpr std::array styles{Style::green, Style::red, Style::yellow, Style::dim};
  return styles[static_cast<std::size_t>(outcome)];
}

void LogPrinter::print(const JournalRecord& record) {
  const JournalEvent& event = record.event;
  if (const auto* line = std::get_if<LogLine>(&event)) {
    print_log_line(announce(record.step), line->text);
  } else if (const auto* started = std::get_if<StepStarted>(&event)) {
    if (open_steps_.size() < max_open_steps)
      open_steps_[record.step] = {started->name, record.time};
  } else if (const auto* ended = std::get_if<StepEnded>(&event)) {
    print_step_end(record, ended->conclusion);
  } else if (const auto* annotation = std::get_if<Annotation>(&event)) {
    // Its message is also a log line.
    if (!annotation->file.empty()) print_line(step_indent, Style::dim, place_of(*annotation));
  } else if (const auto* summary = std::get_if<StepSummary>(&event)) {
    announce(record.step);
    print_summary(summary->markdown);
  } else if (const auto* job = std::get_if<JobEnded>(&event)) {
    print_line("", style_of(job->result), fmt::format("Result: {}", to_string(job->result)));
  }
}

LogPrinter::OpenStep& LogPrinter::announce(int number) {
  const auto found = open_steps_.find(number);
  if (found == open_steps_.end()) return no_step_;
  OpenStep& step = found->second;
  if (number == last_announced_) return step;
  print_line("", Style::bold,
             fmt::format("▶ {}{}", step.name, step.announced ? " (continued)" : ""));
  step.announced = true;
  last_announced_ = number;
  return step;
}

void LogPrinter::print_log_line(OpenStep& step, std::string_view text) {
  constexpr std::string_view group = "##[group]";
  const std::string_view indent = step.in_group ? group_indent : step_indent;
  if (!text.starts_with('#') && !text.starts_with('[')) {
    print_line(indent, Style::plain, text);
    return;
  }
  if (text.starts_with(group)) {
    // An unnamed step opens with a group of its own name, which the heading has just shown.
    const std::string_view title = text.substr(group.size());
    if (title != step.name) print_line("  ┌ ", Style::dim, title);
    step.in_group = true;
    return;
  }
  if (text.starts_with("##[endgroup]")) {
    step.in_group = false;
    return;
  }
  // These mark the inner steps of a composite action for a forge's log view.
  if (text.starts_with("##[start-action ") || text.starts_with("##[end-action ")) return;
  for (const Tag& tag : tags) {
    if (!text.starts_with(tag.written)) continue;
    print_line(indent, tag.style, fmt::format("{}{}", tag.shown, text.substr(tag.written.size())));
    return;
  }
  print_line(indent, Style::plain, text);
}

void LogPrinter::print_step_end(const JournalRecord& record, Outcome conclusion) {
  const auto found = open_steps_.find(record.step);
  if (found == open_steps_.end()) return;
  const OpenStep& step = found->second;
  if (conclusion == Outcome::skipped) {
    print_line("", Style::dim, fmt::format("▷ {} (skipped)", step.name));
  } else if (conclusion != Outcome::success) {
    print_line("", style_of(conclusion),
               fmt::format("✗ {} {} after {}", step.name,
                           conclusion == Outcome::failure ? "failed" : "was cancelled",
                           describe_duration(record.time - step.start)));
  } else if (!step.announced) {
    announce(record.step);
  }
  open_steps_.erase(found);
}

void LogPrinter::print_summary(std::string_view markdown) {
  print_line("  ┌ ", Style::magenta, "Summary");
  for (const auto& line : split(trim(markdown), '\n')) {
    print_line(group_indent, Style::plain, line);
  }
}

void LogPrinter::print_line(std::string_view indent, Style style, std::string_view text) {
  line_ = prefix_;
  line_ += indent;
  if (style == Style::plain) {
    terminal_.append_sanitized(line_, text);
  } else {
    // Only log lines are free of line breaks, which would escape the prefix.
    line_ += terminal_.styled(style, terminal_.sanitized(replace_all(text, "\n", " ")));
  }
  terminal_.print_line(line_);
}

}  // namespace gpu_runner
