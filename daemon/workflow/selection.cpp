#include "daemon/workflow/selection.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

Failure unknown_job(const Workflow& workflow, const std::string& key) {
  std::vector<std::string> keys;
  keys.reserve(workflow.jobs.size());
  for (const auto& job : workflow.jobs) {
    keys.push_back(job.key);
  }
  return bad_input("{} has no job '{}' (it has {}){}", workflow.file, key, join(keys, ", "),
                   did_you_mean(key, keys));
}

bool is_among(const Value& value, const Array& texts) {
  if (value.is_null()) return false;
  const std::string text = to_text(value);
  return std::ranges::any_of(texts, [&](const Value& other) { return other.string() == text; });
}

}  // namespace

Result<> keep_jobs(Workflow& workflow, const std::vector<std::string>& keys) {
  if (keys.empty()) return {};
  std::set<std::string> kept;
  for (auto pending = keys; !pending.empty();) {
    const std::string key = std::move(pending.back());
    pending.pop_back();
    const JobDefinition* job = workflow.find_job(key);
    if (job == nullptr) return unknown_job(workflow, key);
    if (!kept.insert(job->key).second) continue;
    pending.insert(pending.end(), job->needs.begin(), job->needs.end());
  }
  std::erase_if(workflow.jobs, [&](const JobDefinition& job) { return !kept.contains(job.key); });
  return {};
}

std::vector<std::size_t> chosen_legs(const Strategy& strategy, const Object& only_legs) {
  std::vector<std::size_t> chosen(strategy.legs.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  for (const Object::Entry& wanted : only_legs) {
    const auto value_in = [&](const MatrixLeg& leg) {
      return matrix_value(leg.matrix, wanted.first);
    };
    if (std::ranges::all_of(strategy.legs, &Value::is_null, value_in)) continue;
    std::erase_if(chosen, [&](std::size_t leg) {
      return !is_among(value_in(strategy.legs[leg]), wanted.second.array());
    });
  }
  return chosen;
}

Value matrix_value(const Value& matrix, std::string_view path) {
  if (const Value* whole = matrix.object().find(path)) return *whole;
  const auto dot = path.find('.');
  if (dot == std::string_view::npos) return {};
  return matrix_value(matrix[path.substr(0, dot)], path.substr(dot + 1));
}

}  // namespace gpu_runner
