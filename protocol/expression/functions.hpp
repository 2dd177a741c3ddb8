// The functions of the expression language: the built-in ones, and those that a scope adds.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "protocol/expression/expression.hpp"

namespace gpu_runner {

struct Arity {
  std::size_t least = 0;
  std::size_t most = 0;
};

// Nothing for an unknown function. Letter case is ignored.
[[nodiscard]] std::optional<Arity> arity_of(std::string_view function, const Scope& scope);

// Arguments are evaluated on demand, since an error in one that is not needed is no error.
struct LazyArguments {
  std::size_t count = 0;
  std::function<Result<Value>(std::size_t position)> evaluate;
};

[[nodiscard]] Result<Value> call_function(std::string_view function, const LazyArguments& arguments,
                                          const Scope& scope);

// Refuses a text that is larger than a function may make.
[[nodiscard]] Result<> check_result_size(std::string_view function, std::size_t bytes);

}  // namespace gpu_runner
