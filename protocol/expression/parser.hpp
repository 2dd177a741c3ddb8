// Builds the tree of an expression, and checks its names against a scope.
#pragma once

#include <string_view>

#include "protocol/expression/expression.hpp"
#include "protocol/expression/node.hpp"

namespace gpu_runner {

// The empty expression is the literal null.
[[nodiscard]] Result<ExpressionNode> parse_expression_tree(std::string_view text,
                                                           const Scope& scope);

}  // namespace gpu_runner
