#include "protocol/expression/expression.hpp"

#include <algorithm>

#include "protocol/expression/evaluator.hpp"
#include "protocol/expression/parser.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool mentions(const ExpressionNode& node, Operation operation, std::string_view name) {
  if (node.operation == operation && equals_ignoring_case(node.value.string(), name)) return true;
  return std::ranges::any_of(node.operands, [&](const ExpressionNode& operand) {
    return mentions(operand, operation, name);
  });
}

}  // namespace

Result<Expression> Expression::parse(std::string_view text, const Scope& scope) {
  TRY_ASSIGN(ExpressionNode root, parse_expression_tree(text, scope));
  return Expression(std::make_shared<const ExpressionNode>(std::move(root)));
}

Result<Value> Expression::evaluate(const Scope& scope) const {
  return evaluate_expression_tree(*root_, scope);
}

bool Expression::uses_context(std::string_view name) const {
  return mentions(*root_, Operation::context, name);
}

bool Expression::calls(std::string_view function) const {
  return mentions(*root_, Operation::call, function);
}

std::optional<std::string> Expression::string_literal() const {
  if (root_->operation != Operation::literal || !root_->value.is_string()) return std::nullopt;
  return root_->value.string();
}

Result<Value> evaluate_expression(std::string_view text, const Scope& scope) {
  TRY_ASSIGN(const Expression expression, Expression::parse(text, scope));
  return expression.evaluate(scope);
}

}  // namespace gpu_runner
