// The language inside ${{ }}: parsing, evaluating, and how its values convert.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// A function that only some places have, such as success() or hashFiles().
struct ExtraFunction {
  std::string name;
  std::size_t min_arguments = 0;
  std::size_t max_arguments = 0;
  // May be empty where expressions are only parsed.
  std::function<Result<Value>(const Array& arguments)> call;
};

// What an expression may name, besides the built-in functions. Parsing uses only the names.
struct Scope {
  Object contexts;
  std::vector<ExtraFunction> functions;
};

// A context's name and the literal keys that follow it, such as {"inputs", "os"}.
using ContextPath = std::vector<std::string>;

struct ExpressionNode;

class Expression {
 public:
  // Errors have the official runner's wording and the kind bad_input.
  [[nodiscard]] static Result<Expression> parse(std::string_view text, const Scope& scope);

  [[nodiscard]] Result<Value> evaluate(const Scope& scope) const;

  // Whether it names this context, or calls this function, anywhere. Letter case is ignored.
  [[nodiscard]] bool uses_context(std::string_view name) const;
  [[nodiscard]] bool calls(std::string_view function) const;
  // All that it may read. A path ends before a key that is computed, a number or `*`.
  [[nodiscard]] std::vector<ContextPath> context_paths() const;

  // The text, if the whole expression is one string literal.
  [[nodiscard]] std::optional<std::string> string_literal() const;

 private:
  explicit Expression(std::shared_ptr<const ExpressionNode> root) : root_(std::move(root)) {}

  // Null for the empty expression.
  std::shared_ptr<const ExpressionNode> root_;
};

// Parses and evaluates.
[[nodiscard]] Result<Value> evaluate_expression(std::string_view text, const Scope& scope);

// The language's conversions.
[[nodiscard]] bool is_truthy(const Value& value);
[[nodiscard]] double to_number(const Value& value);
[[nodiscard]] std::string to_text(const Value& value);

}  // namespace gpu_runner
