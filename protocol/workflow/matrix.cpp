#include "protocol/workflow/matrix.hpp"

#include <algorithm>

#include "protocol/expression/conversions.hpp"
#include "protocol/expression/expression.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Matrix {
  // Each value is an array that is not empty.
  Object vectors;
  Array include;
  Array exclude;
};

// Scalars compare as with `==`. A collection matches when all that the filter has in it does.
bool matches(const Value& filter, const Value& value) {
  if (filter.is_object()) {
    return std::ranges::all_of(filter.object(), [&](const Object::Entry& entry) {
      return matches(entry.second, value[entry.first]);
    });
  }
  if (filter.is_array()) {
    const auto& wanted = filter.array();
    return wanted.size() <= value.array().size() &&
           std::equal(wanted.begin(), wanted.end(), value.array().begin(), matches);
  }
  if (filter.is_string() && value.is_string())
    return equals_ignoring_case(filter.string(), value.string());
  return !is_collection(value) && to_number(filter) == to_number(value);
}

Result<Array> read_filters(std::string_view key, const Value& filters) {
  const auto is_object = [](const Value& filter) { return filter.is_object(); };
  if (!filters.is_array() || !std::ranges::all_of(filters.array(), is_object)) {
    return bad_input("Matrix {} must be a sequence of mappings", key);
  }
  if (filters.array().size() > max_matrix_filters) {
    return bad_input("Matrix {} has more than the limit of {} entries", key, max_matrix_filters);
  }
  const auto is_empty = [](const Value& filter) { return filter.object().empty(); };
  if (std::ranges::any_of(filters.array(), is_empty)) {
    return bad_input("Matrix {} mapping does not contain any values", key);
  }
  return filters.array();
}

Result<> check_exclude_keys(const Matrix& matrix) {
  for (const auto& filter : matrix.exclude) {
    for (const auto& [key, value] : filter.object()) {
      if (matrix.vectors.find(key) != nullptr) continue;
      return bad_input("Matrix exclude key '{}' does not match any key within the matrix", key);
    }
  }
  return {};
}

Result<Matrix> read_matrix(const Value& source) {
  if (!source.is_object()) {
    return bad_input(
        "Unexpected value '{}'; a matrix is a mapping, which fromJSON() makes from a text",
        to_text(source));
  }
  Matrix matrix;
  for (const auto& [key, value] : source.object()) {
    if (key == "include" || key == "exclude") {
      Array& filters = key == "include" ? matrix.include : matrix.exclude;
      TRY_ASSIGN(filters, read_filters(key, value));
      continue;
    }
    if (!value.is_array()) {
      return bad_input("Unexpected value '{}'; matrix vector '{}' must be a sequence",
                       to_text(value), key);
    }
    if (value.array().empty()) return bad_input("{}", empty_vector_message(key));
    matrix.vectors.set(key, value);
  }
  if (matrix.vectors.empty() && matrix.include.empty())
    return bad_input("Matrix must define at least one vector");
  TRY(check_exclude_keys(matrix));
  return matrix;
}

Result<std::size_t> count_combinations(const Object& vectors) {
  std::size_t count = vectors.empty() ? 0 : 1;
  for (const auto& [key, values] : vectors) {
    count *= values.array().size();
    if (count <= max_matrix_combinations) continue;
    return bad_input("The matrix has more than {} combinations; the limit is {} jobs",
                     max_matrix_combinations, max_matrix_legs);
  }
  return count;
}

// The last vector varies fastest.
Value combination(const Object& vectors, std::size_t count, std::size_t index) {
  Object values;
  for (const auto& [key, vector] : vectors) {
    count /= vector.array().size();
    values.set(key, vector.array()[(index / count) % vector.array().size()]);
  }
  return values;
}

void collect_scalars(const Value& value, std::vector<std::string>& texts) {
  for (const auto& item : value.array()) {
    collect_scalars(item, texts);
  }
  for (const auto& entry : value.object()) {
    collect_scalars(entry.second, texts);
  }
  if (!is_collection(value) && !to_text(value).empty()) texts.push_back(to_text(value));
}

MatrixLeg leg_of(const Value& values) {
  std::vector<std::string> texts;
  collect_scalars(values, texts);
  return {values, texts.empty() ? "" : " (" + join(texts, ", ") + ")"};
}

// An entry of `include` adds its other keys to each of the first `original` legs whose vectors it
// matches, but not to their names. If there is none, it is a leg of its own.
void apply_include(const Value& entry, const Object& vectors, std::size_t original,
                   std::vector<MatrixLeg>& legs) {
  Object filter;
  Object extra;
  for (const auto& [key, value] : entry.object()) {
    (vectors.find(key) != nullptr ? filter : extra).set(key, value);
  }
  const Value wanted = filter;
  bool matched = false;
  for (std::size_t i = 0; i < original; ++i) {
    if (!matches(wanted, legs[i].matrix)) continue;
    Object values = legs[i].matrix.object();
    values.merge(extra);
    legs[i].matrix = std::move(values);
    matched = true;
  }
  if (matched) return;
  filter.merge(extra);
  legs.push_back(leg_of(filter));
}

Result<std::vector<MatrixLeg>> expand_matrix(const Value& source) {
  TRY_ASSIGN(const Matrix matrix, read_matrix(source));
  TRY_ASSIGN(const std::size_t count, count_combinations(matrix.vectors));
  std::vector<MatrixLeg> legs;
  for (std::size_t i = 0; i < count && legs.size() <= max_matrix_legs; ++i) {
    const Value values = combination(matrix.vectors, count, i);
    const auto excludes = [&](const Value& filter) { return matches(filter, values); };
    if (std::ranges::none_of(matrix.exclude, excludes)) legs.push_back(leg_of(values));
  }
  const auto original = legs.size();
  for (const auto& entry : matrix.include) {
    apply_include(entry, matrix.vectors, original, legs);
  }
  if (legs.size() > max_matrix_legs)
    return bad_input("The matrix has more than the limit of {} jobs", max_matrix_legs);
  return legs;
}

}  // namespace

Result<Strategy> expand_strategy(const Value& strategy) {
  if (!strategy.is_null() && !strategy.is_object()) {
    return bad_input("Unexpected value '{}'; a strategy is a mapping", to_text(strategy));
  }
  Strategy result;
  double max_parallel = 0;
  for (const auto& [key, value] : strategy.object()) {
    if (key == "matrix") {
      TRY_ASSIGN(result.legs, expand_matrix(value));
    } else if (key == "fail-fast" && value.is_boolean()) {
      result.fail_fast = value.boolean();
    } else if (key == "max-parallel" && value.is_number()) {
      max_parallel = std::min(value.number(), 1e9);
    } else {
      return bad_input(
          "Unexpected value '{}: {}'; a strategy has a matrix, a boolean fail-fast and a number "
          "max-parallel",
          key, to_text(value));
    }
  }
  // A job whose every combination is excluded is one without a matrix.
  if (result.legs.empty()) result.legs.emplace_back();
  result.max_parallel =
      max_parallel >= 1 ? static_cast<std::size_t>(max_parallel) : result.legs.size();
  return result;
}

Value strategy_context(const Strategy& strategy, std::size_t leg) {
  return Object{{"fail-fast", strategy.fail_fast},
                {"job-index", leg},
                {"job-total", strategy.legs.size()},
                {"max-parallel", strategy.max_parallel}};
}

std::string empty_vector_message(std::string_view name) {
  return fmt::format("Matrix vector '{}' does not contain any values", name);
}

}  // namespace gpu_runner
