#include "protocol/github/job/timeline_records.hpp"

#include <algorithm>

namespace gpu_runner {
namespace {

using Level = Annotation::Level;
using State = StepStatus::State;

std::string_view issue_type(Level level) {
  if (level == Level::error) return "error";
  return level == Level::warning ? "warning" : "notice";
}

std::string_view state_name(State state) {
  if (state == State::pending) return "pending";
  return state == State::running ? "inProgress" : "completed";
}

Value encode_issue(const Annotation& annotation, int step_number) {
  const bool in_code = !annotation.file.empty();
  Object data;
  const auto add_number = [&](const char* key, int number) {
    if (number != 0) data.set(key, std::to_string(number));
  };
  if (!annotation.title.empty()) data.set("title", annotation.title);
  add_number("stepNumber", step_number);
  add_number(in_code ? "line" : "logFileLineNumber", annotation.line);
  if (in_code) {
    data.set("file", annotation.file);
    add_number("endLine", annotation.end_line);
    add_number("col", annotation.column);
    add_number("endColumn", annotation.end_column);
  }
  return Object{{"type", issue_type(annotation.level)},
                {"category", in_code ? "Code" : "General"},
                {"message", annotation.message},
                {"data", std::move(data)}};
}

void add_issues(const std::vector<Annotation>& annotations, int step_number, Object& record) {
  Array issues;
  for (const Annotation& annotation : annotations) {
    issues.push_back(encode_issue(annotation, step_number));
  }
  record.set("errorCount", std::ranges::count(annotations, Level::error, &Annotation::level));
  record.set("warningCount", std::ranges::count(annotations, Level::warning, &Annotation::level));
  record.set("noticeCount", std::ranges::count(annotations, Level::notice, &Annotation::level));
  if (!issues.empty()) record.set("issues", std::move(issues));
}

}  // namespace

Value encode_timeline_record(const StepStatus& status, const JobAddress& address,
                             const std::string& runner_name) {
  const bool is_job = status.id == address.job_id;
  Object record{{"id", status.id},
                {"type", is_job ? "Job" : "Task"},
                {"name", status.name},
                {"state", state_name(status.state)},
                {"percentComplete", status.state == State::ended ? 100 : 0}};
  if (!is_job) record.merge({{"parentId", address.job_id}, {"order", status.number}});
  if (!status.traits.reference_name.empty()) record.set("refName", status.traits.reference_name);
  if (!runner_name.empty()) record.set("workerName", runner_name);
  if (status.state != State::pending) record.set("startTime", tick_time(status.started));
  if (status.state == State::ended) {
    record.set("finishTime", tick_time(status.ended));
    record.set("result", task_result(status.conclusion));
  }
  add_issues(status.annotations, status.number, record);
  return record;
}

}  // namespace gpu_runner
