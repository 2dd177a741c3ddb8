// Gives the tree of an expression its value.
#pragma once

#include "protocol/expression/expression.hpp"
#include "protocol/expression/node.hpp"

namespace gpu_runner {

// A context that the scope lacks is null.
[[nodiscard]] Result<Value> evaluate_expression_tree(const ExpressionNode& node,
                                                     const Scope& scope);

}  // namespace gpu_runner
