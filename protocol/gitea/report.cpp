#include "protocol/gitea/report.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view result_prefix = "RESULT_";

template <typename State>
Object progress_of(const State& state) {
  Object fields;
  if (state.result) {
    fields.set("result", std::string(result_prefix) + to_upper(to_string(*state.result)));
  }
  if (state.started) fields.set("startedAt", to_rfc3339(*state.started));
  if (state.stopped) fields.set("stoppedAt", to_rfc3339(*state.stopped));
  return fields;
}

}  // namespace

Value update_log_request(std::int64_t task, const LogBatch& batch) {
  Array rows;
  rows.reserve(batch.rows.size());
  for (const auto& row : batch.rows) {
    rows.emplace_back(Object{{"time", to_rfc3339(row.time)}, {"content", row.text}});
  }
  return Object{{"taskId", std::to_string(task)},
                {"index", std::to_string(batch.index)},
                {"rows", std::move(rows)},
                {"noMore", batch.last}};
}

Value update_task_request(const TaskState& state) {
  Array steps;
  for (const auto& step : state.steps) {
    Object fields = progress_of(step);
    fields.set("id", std::to_string(step.position));
    fields.set("logIndex", std::to_string(step.log_index));
    fields.set("logLength", std::to_string(step.log_length));
    steps.emplace_back(std::move(fields));
  }
  Object fields = progress_of(state);
  fields.set("id", std::to_string(state.id));
  fields.set("steps", std::move(steps));
  return Object{{"state", std::move(fields)}, {"outputs", state.outputs}};
}

std::optional<Outcome> parse_gitea_result(const Value& result) {
  std::string_view name = result.string();
  if (!name.starts_with(result_prefix) || name == "RESULT_UNSPECIFIED") return std::nullopt;
  name.remove_prefix(result_prefix.size());
  return parse_outcome(to_lower(name)).value_or(Outcome::failure);
}

}  // namespace gpu_runner
