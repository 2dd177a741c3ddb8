#include "protocol/expression/expression.hpp"

#include <algorithm>

#include "protocol/expression/conversions.hpp"
#include "protocol/expression/functions.hpp"
#include "protocol/expression/parser.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Operand {
  Value value;
  // An array that `*` made: an index applies to each of its items.
  bool filtered = false;
};

Result<Operand> evaluate(const ExpressionNode& node, const Scope& scope);
Result<Value> evaluate_expression_tree(const ExpressionNode& node, const Scope& scope);

const Value* find_member(const Value& collection, const Value& index) {
  if (is_collection(index)) return nullptr;
  if (collection.is_object()) return collection.object().find(to_text(index));
  const Array& items = collection.array();
  const double position = to_number(index);
  const bool in_range = position >= 0 && position < static_cast<double>(items.size());
  return in_range ? &items[static_cast<std::size_t>(position)] : nullptr;
}

void append_members(const Value& collection, Array& members) {
  members.insert(members.end(), collection.array().begin(), collection.array().end());
  for (const auto& entry : collection.object()) {
    members.push_back(entry.second);
  }
}

Operand apply_wildcard(const Operand& subject) {
  Array members;
  if (subject.filtered) {
    for (const Value& item : subject.value.array()) {
      append_members(item, members);
    }
  } else {
    append_members(subject.value, members);
  }
  return {std::move(members), true};
}

Operand apply_index(const Operand& subject, const Value& index) {
  if (!subject.filtered) {
    const Value* member = find_member(subject.value, index);
    return {member == nullptr ? Value() : *member};
  }
  Array members;
  for (const Value& item : subject.value.array()) {
    if (const Value* member = find_member(item, index)) members.push_back(*member);
  }
  return {std::move(members), true};
}

Result<Operand> evaluate_index(const ExpressionNode& node, const Scope& scope) {
  TRY_ASSIGN(const Operand subject, evaluate(node.operands[0], scope));
  if (node.operands[1].operation == Operation::wildcard) return apply_wildcard(subject);
  if (!is_collection(subject.value)) return Operand{};
  TRY_ASSIGN(const Operand index, evaluate(node.operands[1], scope));
  return apply_index(subject, index.value);
}

// The first operand that decides the chain, or else the last.
Result<Operand> evaluate_chain(const ExpressionNode& node, const Scope& scope) {
  const bool deciding = node.operation == Operation::logical_or;
  Operand result;
  for (const auto& operand : node.operands) {
    TRY_ASSIGN(result, evaluate(operand, scope));
    if (is_truthy(result.value) == deciding) break;
  }
  return result;
}

bool holds(Operation comparison, const Value& left, const Value& right) {
  switch (comparison) {
    case Operation::less:
      return std::is_lt(compare_values(left, right));
    case Operation::greater:
      return std::is_gt(compare_values(left, right));
    case Operation::less_or_equal:
      return values_equal(left, right) || holds(Operation::less, left, right);
    case Operation::greater_or_equal:
      return values_equal(left, right) || holds(Operation::greater, left, right);
    default:
      return values_equal(left, right) == (comparison == Operation::equal);
  }
}

Result<Operand> evaluate_call(const ExpressionNode& node, const Scope& scope) {
  const auto argument = [&](std::size_t position) {
    return evaluate_expression_tree(node.operands[position], scope);
  };
  TRY_ASSIGN(Value result,
             call_function(node.value.string(), {node.operands.size(), argument}, scope));
  return Operand{std::move(result)};
}

Result<Operand> evaluate(const ExpressionNode& node, const Scope& scope) {
  switch (node.operation) {
    case Operation::literal:
      return Operand{node.value};
    case Operation::wildcard:
      return Operand{"*"};
    case Operation::context:
      return Operand{scope.contexts[node.value.string()]};
    case Operation::call:
      return evaluate_call(node, scope);
    case Operation::index:
      return evaluate_index(node, scope);
    case Operation::logical_and:
    case Operation::logical_or:
      return evaluate_chain(node, scope);
    default:
      break;
  }
  TRY_ASSIGN(const Operand left, evaluate(node.operands[0], scope));
  if (node.operation == Operation::logical_not) return Operand{!is_truthy(left.value)};
  TRY_ASSIGN(const Operand right, evaluate(node.operands[1], scope));
  return Operand{holds(node.operation, left.value, right.value)};
}

// A context that the scope lacks is null.
Result<Value> evaluate_expression_tree(const ExpressionNode& node, const Scope& scope) {
  TRY_ASSIGN(Operand result, evaluate(node, scope));
  return std::move(result.value);
}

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

namespace {

// Which parts of its contexts an expression reads.

// Returns whether the node is wholly the last path, which a literal key then makes longer.
bool collect_paths(const ExpressionNode& node, std::vector<ContextPath>& paths) {
  if (node.operation == Operation::context) {
    paths.push_back({node.value.string()});
    return true;
  }
  if (node.operation != Operation::index) {
    for (const auto& operand : node.operands) {
      collect_paths(operand, paths);
    }
    return false;
  }
  const ExpressionNode& key = node.operands.back();
  const bool extends = collect_paths(node.operands.front(), paths) &&
                       key.operation == Operation::literal && key.value.is_string();
  if (extends) {
    paths.back().push_back(key.value.string());
  } else {
    collect_paths(key, paths);
  }
  return extends;
}

}  // namespace

std::vector<ContextPath> Expression::context_paths() const {
  std::vector<ContextPath> paths;
  collect_paths(*root_, paths);
  return paths;
}

}  // namespace gpu_runner
