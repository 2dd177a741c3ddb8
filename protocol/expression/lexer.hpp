// Cuts the text of an expression into tokens.
#pragma once

#include <optional>
#include <string_view>

#include "protocol/expression/node.hpp"

namespace gpu_runner {

struct ExpressionToken {
  enum class Kind {
    invalid,
    literal,
    context,
    function,
    property,
    wildcard,
    dot,
    comma,
    open_round,
    close_round,
    open_square,
    close_square,
    prefix,
    infix,
  };

  Kind kind = Kind::invalid;
  // A part of the expression's text.
  std::string_view text;
  // For prefix and infix.
  Operation operation = Operation::literal;
  // For literal.
  Value value;
};

class ExpressionLexer {
 public:
  explicit ExpressionLexer(std::string_view text) : rest_(text) {}

  // Nothing at the end.
  [[nodiscard]] std::optional<ExpressionToken> next();

 private:
  using Kind = ExpressionToken::Kind;

  [[nodiscard]] ExpressionToken read() const;
  [[nodiscard]] ExpressionToken read_string() const;
  [[nodiscard]] ExpressionToken read_number() const;
  [[nodiscard]] ExpressionToken read_word() const;
  [[nodiscard]] std::string_view up_to_any(std::string_view ends) const;
  [[nodiscard]] bool value_may_start() const;

  std::string_view rest_;
  // The start of the text behaves like the inside of a bracket.
  Kind previous_ = Kind::open_round;
};

}  // namespace gpu_runner
