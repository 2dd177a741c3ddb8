#include <gtest/gtest.h>

#include <array>
#include <random>

#include "protocol/expression/expression.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

// A random expression over small numbers and booleans, with the value that it must have.
struct Sample {
  std::string text;
  int number = 0;
  bool is_boolean = false;
  // 6 for what needs no brackets anywhere.
  int precedence = 6;
};

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  Sample make(int depth) {
    const int choice = depth == 0 ? pick(2) : pick(12);
    const int number = pick(3);
    if (choice == 0) return {std::to_string(number), number};
    if (choice == 1) return {number == 0 ? "false" : "true", number == 0 ? 0 : 1, true};
    const Sample inner = make(depth - 1);
    if (choice == 2) return {"!" + operand(inner, 5), inner.number == 0 ? 1 : 0, true, 5};
    if (choice == 3) {
      return {"fromJSON(toJSON(" + inner.text + "))", inner.number, inner.is_boolean};
    }
    return binary(choice - 4, inner, make(depth - 1));
  }

 private:
  int pick(unsigned count) { return static_cast<int>(random_() % count); }

  std::string operand(const Sample& sample, int precedence) {
    const std::string blank(pick(2), ' ');
    const bool bracketed = sample.precedence < precedence || pick(10) == 0;
    return blank + (bracketed ? "(" + sample.text + ")" : sample.text) + blank;
  }

  Sample binary(int choice, const Sample& left, const Sample& right) {
    const int a = left.number;
    const int b = right.number;
    const Sample& either = a != 0 ? left : right;
    const Sample& both = a != 0 ? right : left;
    const std::array<Sample, 8> operators{{
        {"||", either.number, either.is_boolean, 1},
        {"&&", both.number, both.is_boolean, 2},
        {"==", a == b, true, 3},
        {"!=", a != b, true, 3},
        {"<", a < b, true, 4},
        {"<=", a <= b, true, 4},
        {">", a > b, true, 4},
        {">=", a >= b, true, 4},
    }};
    Sample result = operators.at(choice);
    result.text.insert(0, operand(left, result.precedence));
    result.text += operand(right, result.precedence + 1);
    return result;
  }

  std::mt19937 random_;
};

TEST(ExpressionProperty, PrintedTreesKeepTheirValue) {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    const Sample sample = Generator(seed).make(6);
    const auto value = evaluate_expression(sample.text, {});
    ASSERT_TRUE(value) << value.error().message;
    const Value want = sample.is_boolean ? Value(sample.number != 0) : Value(sample.number);
    ASSERT_EQ(to_json(*value), to_json(want)) << sample.text;
  }
}

TEST(ExpressionProperty, AnyTextGivesAValueOrAnExplainedError) {
  const std::vector<std::string> pieces = {
      "a",  "a",    ".b",   ".",        "*",       "[",     "]",     "(",         ")",      ",",
      "!",  "==",   "<",    "&&",       "||",      " ",     "1",     "-",         "'",      "'{0}'",
      "0x", "null", "\xf0", "\xc2\xa0", "format(", "join(", "case(", "fromJSON(", "toJSON("};
  const Scope scope{parse_json(R"({"a": {"b": [1, {"b": "x"}]}})")->object()};
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(1);
  int values = 0;
  for (int round = 0; round < 100000; ++round) {
    std::string text;
    for (auto left = random() % 10; left > 0; --left) {
      const auto byte = static_cast<char>(random());
      text += random() % 20 == 0 ? std::string(1, byte) : pieces[random() % pieces.size()];
    }
    const auto value = evaluate_expression(text, scope);
    if (value) {
      ++values;
    } else if (value.error().kind == ErrorKind::bad_input) {
      ASSERT_TRUE(value.error().message.ends_with("within expression: " + text)) << text;
    }
  }
  EXPECT_GT(values, 1000);
}

TEST(ExpressionProperty, AnyTextSurvivesQuotingAndJson) {
  const std::vector<std::string> pieces = {"'", "\"", "\\", "\n", "}}", "é", "😊", "/*", " ", "a"};
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must be repeatable.
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    std::string quoted;
    for (auto left = random() % 12; left > 0; --left) {
      const std::string& piece = pieces[random() % pieces.size()];
      text += piece;
      quoted += piece == "'" ? "''" : piece;
    }
    const auto value = evaluate_expression(fmt::format("fromJSON(toJSON('{}'))", quoted), {});
    ASSERT_TRUE(value) << value.error().message;
    ASSERT_EQ(value->string(), text);
  }
}

}  // namespace
}  // namespace gpu_runner
