#include "protocol/expression/parser.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <optional>

#include "protocol/expression/conversions.hpp"
#include "protocol/expression/functions.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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

// Cuts the text of an expression into tokens.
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

using Kind = ExpressionToken::Kind;

constexpr std::string_view number_ends = "()[],!<>=&|";
constexpr std::string_view word_ends = "()[],!<>=&|.";

struct Symbol {
  std::string_view text;
  Kind kind;
  Operation operation = Operation::literal;
};

// Longer ones come before their own first character.
constexpr auto symbols = std::to_array<Symbol>({
    {"==", Kind::infix, Operation::equal},
    {"!=", Kind::infix, Operation::not_equal},
    {"<=", Kind::infix, Operation::less_or_equal},
    {">=", Kind::infix, Operation::greater_or_equal},
    {"&&", Kind::infix, Operation::logical_and},
    {"||", Kind::infix, Operation::logical_or},
    {"<", Kind::infix, Operation::less},
    {">", Kind::infix, Operation::greater},
    {"!", Kind::prefix, Operation::logical_not},
    {"(", Kind::open_round},
    {")", Kind::close_round},
    {"[", Kind::open_square},
    {"]", Kind::close_square},
    {",", Kind::comma},
    {".", Kind::dot},
    {"*", Kind::wildcard},
});

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool starts_name(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

bool is_name(std::string_view word) {
  const auto continues_name = [](char c) { return starts_name(c) || is_digit(c) || c == '-'; };
  return starts_name(word.front()) && std::ranges::all_of(word, continues_name);
}

std::optional<Value> keyword_value(std::string_view word) {
  if (word == "null") return Value();
  if (word == "true") return Value(true);
  if (word == "false") return Value(false);
  if (word == "NaN" || word == "Infinity") return Value(parse_number(word));
  return std::nullopt;
}

std::optional<ExpressionToken> ExpressionLexer::next() {
  rest_ = skip_white_space(rest_);
  if (rest_.empty()) return std::nullopt;
  ExpressionToken token = read();
  rest_.remove_prefix(token.text.size());
  previous_ = token.kind;
  return token;
}

ExpressionToken ExpressionLexer::read() const {
  const char first = rest_.front();
  if (first == '\'') return read_string();
  if (is_digit(first) || first == '-' || first == '+') return read_number();
  if (first == '.' && value_may_start()) return read_number();
  for (const auto& symbol : symbols) {
    if (!rest_.starts_with(symbol.text)) continue;
    return {symbol.kind, rest_.substr(0, symbol.text.size()), symbol.operation};
  }
  return read_word();
}

ExpressionToken ExpressionLexer::read_string() const {
  auto end = rest_.find('\'', 1);
  while (end != std::string_view::npos && rest_.substr(end).starts_with("''")) {
    end = rest_.find('\'', end + 2);
  }
  if (end == std::string_view::npos) return {Kind::invalid, rest_};
  return {.kind = Kind::literal,
          .text = rest_.substr(0, end + 1),
          .value = replace_all(rest_.substr(1, end - 1), "''", "'")};
}

ExpressionToken ExpressionLexer::read_number() const {
  const std::string_view text = up_to_any(number_ends);
  const double number = parse_number(text);
  if (std::isnan(number)) return {Kind::invalid, text};
  return {.kind = Kind::literal, .text = text, .value = number};
}

ExpressionToken ExpressionLexer::read_word() const {
  const std::string_view word = up_to_any(word_ends);
  if (!is_name(word)) return {Kind::invalid, word};
  if (previous_ == Kind::dot) return {Kind::property, word};
  if (auto value = keyword_value(word)) {
    return {.kind = Kind::literal, .text = word, .value = std::move(*value)};
  }
  const bool called = skip_white_space(rest_.substr(word.size())).starts_with('(');
  return {called ? Kind::function : Kind::context, word};
}

// At least one byte; white space also ends it.
std::string_view ExpressionLexer::up_to_any(std::string_view ends) const {
  std::size_t size = 1;
  while (size < rest_.size() && ends.find(rest_[size]) == std::string_view::npos &&
         white_space_size(rest_.substr(size)) == 0) {
    ++size;
  }
  return rest_.substr(0, size);
}

bool ExpressionLexer::value_may_start() const {
  return previous_ == Kind::open_round || previous_ == Kind::open_square ||
         previous_ == Kind::comma || previous_ == Kind::prefix || previous_ == Kind::infix;
}

using Token = ExpressionToken;
using Kind = Token::Kind;

constexpr std::size_t longest_expression = 21000;
constexpr int deepest_expression = 50;

// Higher binds tighter. Open brackets and calls have 0.
int precedence(const Token& token) {
  switch (token.operation) {
    case Operation::logical_not:
      return 5;
    case Operation::less:
    case Operation::less_or_equal:
    case Operation::greater:
    case Operation::greater_or_equal:
      return 4;
    case Operation::equal:
    case Operation::not_equal:
      return 3;
    case Operation::logical_and:
      return 2;
    case Operation::logical_or:
      return 1;
    default:
      return 0;
  }
}

void adopt(ExpressionNode& parent, ExpressionNode child) {
  const bool chains =
      parent.operation == Operation::logical_and || parent.operation == Operation::logical_or;
  if (!chains || child.operation != parent.operation) {
    parent.depth = std::max(parent.depth, child.depth + 1);
    parent.operands.push_back(std::move(child));
  } else if (parent.operands.empty()) {
    parent = std::move(child);
  } else {
    parent.depth = std::max(parent.depth, child.depth);
    std::ranges::move(child.operands, std::back_inserter(parent.operands));
  }
}

class Parser {
 public:
  Parser(std::string_view text, const Scope& scope) : text_(text), scope_(scope) {}

  Result<ExpressionNode> parse() {
    ExpressionLexer lexer(text_);
    while (auto token = lexer.next()) {
      TRY(wants_operand_ ? take_operand(*token) : take_operator(*token));
      last_ = std::move(*token);
    }
    if (last_.text.empty()) return ExpressionNode{};
    if (!wants_operand_) TRY(reduce(1));
    if (wants_operand_ || !pending_.empty()) return refuse("Unexpected end of expression", last_);
    return std::move(operands_.back());
  }

 private:
  // An operator, a bracket or a function whose operands are not complete.
  struct Pending {
    Token token;
    // The size of operands_ when it was read.
    std::size_t operands_before = 0;
  };

  Result<> take_operand(const Token& token) {
    const bool takes_wildcard = last_.kind == Kind::dot || last_.kind == Kind::open_square;
    if (token.kind == Kind::wildcard && takes_wildcard) return push({Operation::wildcard});
    if (token.kind == Kind::property) return push({Operation::literal, token.text});
    if (last_.kind == Kind::dot) return unexpected(token);
    switch (token.kind) {
      case Kind::literal:
        return push({Operation::literal, token.value});
      case Kind::context:
        if (scope_.contexts.find(token.text) == nullptr) {
          return refuse("Unrecognized named-value", token);
        }
        return push({Operation::context, token.text});
      case Kind::function:
        if (!arity_of(token.text, scope_)) return refuse("Unrecognized function", token);
        return open(token);
      case Kind::open_round:
        return last_.kind == Kind::function ? Result<>() : open(token);
      case Kind::prefix:
        return open(token);
      case Kind::close_round:
        if (last_.kind == Kind::open_round && inside(Kind::function)) return close(token);
        return unexpected(token);
      default:
        return unexpected(token);
    }
  }

  Result<> take_operator(const Token& token) {
    switch (token.kind) {
      case Kind::dot:
      case Kind::open_square:
        if (last_.kind == Kind::literal) return unexpected(token);
        wants_operand_ = true;
        return token.kind == Kind::dot ? Result<>() : open(token);
      case Kind::infix:
        TRY(reduce(precedence(token)));
        return open(token);
      case Kind::comma:
        TRY(reduce(1));
        wants_operand_ = true;
        return inside(Kind::function) ? Result<>() : unexpected(token);
      case Kind::close_round:
      case Kind::close_square:
        TRY(reduce(1));
        return close(token);
      default:
        return unexpected(token);
    }
  }

  Result<> push(ExpressionNode operand) {
    operands_.push_back(std::move(operand));
    wants_operand_ = false;
    return last_.kind == Kind::dot ? combine({Operation::index}, 2) : Result<>();
  }

  Result<> open(const Token& token) {
    pending_.push_back({token, operands_.size()});
    wants_operand_ = true;
    return {};
  }

  Result<> close(const Token& token) {
    const bool matches = token.kind == Kind::close_square
                             ? inside(Kind::open_square)
                             : inside(Kind::open_round) || inside(Kind::function);
    if (!matches) return unexpected(token);
    const Pending opened = pop_pending();
    wants_operand_ = false;
    if (opened.token.kind == Kind::open_round) return {};
    if (opened.token.kind == Kind::open_square) return combine({Operation::index}, 2);
    const std::size_t count = operands_.size() - opened.operands_before;
    TRY(check_arguments(opened.token, count));
    return combine({Operation::call, opened.token.text}, count);
  }

  Result<> check_arguments(const Token& function, std::size_t count) const {
    const Arity arity = *arity_of(function.text, scope_);
    if (count < arity.least) return refuse("Too few parameters supplied", function);
    if (count > arity.most) return refuse("Too many parameters supplied", function);
    if (count % 2 == 0 && equals_ignoring_case(function.text, "case")) {
      return refuse("Even number of parameters supplied, requires an odd number of parameters",
                    function);
    }
    return {};
  }

  // Completes the pending operators that bind at least this tightly.
  Result<> reduce(int weakest) {
    while (!pending_.empty() && precedence(pending_.back().token) >= weakest) {
      const Token token = pop_pending().token;
      TRY(combine({token.operation}, token.kind == Kind::prefix ? 1 : 2));
    }
    return {};
  }

  // Replaces the last operands with `node`, which takes them as its own.
  Result<> combine(ExpressionNode node, std::size_t count) {
    const std::size_t first = operands_.size() - count;
    for (std::size_t i = first; i < operands_.size(); ++i) {
      adopt(node, std::move(operands_[i]));
    }
    if (node.depth > deepest_expression) {
      return bad_input("Exceeded max expression depth {}", deepest_expression);
    }
    operands_.resize(first);
    operands_.push_back(std::move(node));
    return {};
  }

  Pending pop_pending() {
    Pending top = std::move(pending_.back());
    pending_.pop_back();
    return top;
  }

  [[nodiscard]] bool inside(Kind kind) const {
    return !pending_.empty() && pending_.back().token.kind == kind;
  }

  [[nodiscard]] Failure unexpected(const Token& token) const {
    return refuse("Unexpected symbol", token);
  }

  [[nodiscard]] Failure refuse(std::string_view problem, const Token& token) const {
    const std::size_t position = utf16_length({text_.begin(), token.text.begin()}) + 1;
    return bad_input("{}: '{}'. Located at position {} within expression: {}", problem, token.text,
                     position, text_);
  }

  std::string_view text_;
  const Scope& scope_;
  Token last_;
  bool wants_operand_ = true;
  std::vector<Pending> pending_;
  std::vector<ExpressionNode> operands_;
};

}  // namespace

Result<ExpressionNode> parse_expression_tree(std::string_view text, const Scope& scope) {
  if (text.size() > longest_expression && utf16_length(text) > longest_expression) {
    return bad_input("Exceeded max expression length {}", longest_expression);
  }
  return Parser(text, scope).parse();
}

}  // namespace gpu_runner
