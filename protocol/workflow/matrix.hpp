// From a job's evaluated `strategy` to the jobs that it stands for.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

namespace gpu_runner {

constexpr std::size_t max_matrix_legs = 256;
// Combinations before `exclude`, and entries of `include` or of `exclude`.
constexpr std::size_t max_matrix_combinations = 16'384;
constexpr std::size_t max_matrix_filters = 1'024;

struct MatrixLeg {
  // The `matrix` context: an object, or null for a job without a matrix.
  Value matrix;
  // What follows the job's name unless that holds an expression: " (a, b)", or nothing.
  std::string name_suffix;
};

struct Strategy {
  // Never empty: a job without a matrix has one leg.
  std::vector<MatrixLeg> legs;
  bool fail_fast = true;
  // The number of legs unless the workflow sets it.
  std::size_t max_parallel = 1;
};

// `strategy` is null for a job that has none.
[[nodiscard]] Result<Strategy> expand_strategy(const Value& strategy);

// The `strategy` context of a leg: fail-fast, job-index, job-total and max-parallel.
[[nodiscard]] Value strategy_context(const Strategy& strategy, std::size_t leg);

[[nodiscard]] std::string empty_vector_message(std::string_view name);

}  // namespace gpu_runner
