// Builds the tree of an expression, and checks its names against a scope.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/expression/expression.hpp"
#include "protocol/value/value.hpp"

namespace gpu_runner {

enum class Operation {
  literal,
  context,
  call,
  wildcard,
  index,
  logical_not,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  equal,
  not_equal,
  logical_and,
  logical_or,
};

struct ExpressionNode {
  Operation operation = Operation::literal;
  // A literal's value, or the name of a context or function.
  Value value;
  // A chain of && or of || is one node, so that its length does not count as depth.
  std::vector<ExpressionNode> operands;
  int depth = 1;
};

// The empty expression is the literal null.
[[nodiscard]] Result<ExpressionNode> parse_expression_tree(std::string_view text,
                                                           const Scope& scope);

}  // namespace gpu_runner
