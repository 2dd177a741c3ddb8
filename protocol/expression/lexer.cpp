#include "protocol/expression/lexer.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "protocol/expression/conversions.hpp"
#include "protocol/expression/unicode.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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

}  // namespace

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

}  // namespace gpu_runner
