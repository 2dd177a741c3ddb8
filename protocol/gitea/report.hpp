// What a runner tells Gitea about a task, and its form on the wire.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/job/job.hpp"
#include "support/time.hpp"

namespace gpu_runner {

struct LogRow {
  Timestamp time;
  std::string text;
};

struct LogBatch {
  // The number of the first row, from 0.
  std::int64_t index = 0;
  std::vector<LogRow> rows;
  // Seals the log, provided that one of the rows is new to the server.
  bool last = false;
};

struct StepState {
  // The position in `steps:`, from 0.
  int position = 0;
  std::optional<Outcome> result;
  std::optional<Timestamp> started;
  std::optional<Timestamp> stopped;
  // Its rows in the log.
  std::int64_t log_index = 0;
  std::int64_t log_length = 0;
};

struct TaskState {
  std::int64_t id = 0;
  // The first one that the server gets is final.
  std::optional<Outcome> result;
  std::optional<Timestamp> started;
  std::optional<Timestamp> stopped;
  std::vector<StepState> steps;
  Object outputs;
};

[[nodiscard]] Value update_log_request(std::int64_t task, const LogBatch& batch);
[[nodiscard]] Value update_task_request(const TaskState& state);

// Nothing for a result that is absent or unspecified, and a failure for one that is unknown.
[[nodiscard]] std::optional<Outcome> parse_gitea_result(const Value& result);

}  // namespace gpu_runner
