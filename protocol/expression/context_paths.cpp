// Which parts of its contexts an expression reads.
#include "protocol/expression/expression.hpp"
#include "protocol/expression/node.hpp"

namespace gpu_runner {
namespace {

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
