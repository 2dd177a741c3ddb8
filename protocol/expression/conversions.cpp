#include "protocol/expression/conversions.hpp"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "protocol/expression/expression.hpp"
#include "protocol/expression/unicode.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

// The official runner reads these as the 32 bits of a signed integer.
double parse_bits(std::string_view digits, int base) {
  std::uint32_t bits = 0;
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), bits, base);
  if (error != std::errc() || stop != digits.end()) return not_a_number;
  return static_cast<std::int32_t>(bits);
}

double parse_decimal(std::string_view text) {
  // strtod() alone would also take "inf", "nan" and hexadecimal fractions.
  if (text.find_first_not_of("0123456789+-.eE") != std::string_view::npos) return not_a_number;
  const std::string terminated(text);
  char* stop = nullptr;
  const double number = std::strtod(terminated.c_str(), &stop);
  return *stop == '\0' ? number : not_a_number;
}

std::string number_text(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  return number == 0 ? "0" : fmt::format("{:.15G}", number);
}

}  // namespace

double parse_number(std::string_view text) {
  text = trim(skip_white_space(text));
  if (text.empty()) return 0;
  if (text == "Infinity" || text == "+Infinity") return infinity;
  if (text == "-Infinity") return -infinity;
  if (text.starts_with("0x")) return parse_bits(text.substr(2), 16);
  if (text.starts_with("0o")) return parse_bits(text.substr(2), 8);
  return parse_decimal(text);
}

bool is_collection(const Value& value) {
  return value.is_array() || value.is_object();
}

bool is_truthy(const Value& value) {
  if (value.is_string()) return !value.string().empty();
  if (is_collection(value)) return true;
  const double number = to_number(value);
  return number != 0 && !std::isnan(number);
}

double to_number(const Value& value) {
  if (value.is_string()) return parse_number(value.string());
  if (value.is_boolean()) return value.boolean() ? 1 : 0;
  return is_collection(value) ? not_a_number : value.number();
}

std::string to_text(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::null:
      break;
    case Value::Kind::boolean:
      return value.boolean() ? "true" : "false";
    case Value::Kind::number:
      return number_text(value.number());
    case Value::Kind::string:
      return value.string();
    case Value::Kind::array:
      return "Array";
    case Value::Kind::object:
      return "Object";
  }
  return {};
}

std::partial_ordering compare_values(const Value& left, const Value& right) {
  if (left.is_string() && right.is_string()) {
    return fold_case(left.string()) <=> fold_case(right.string());
  }
  return to_number(left) <=> to_number(right);
}

bool values_equal(const Value& left, const Value& right) {
  if (left.is_array() && right.is_array()) return &left.array() == &right.array();
  if (left.is_object() && right.is_object()) return &left.object() == &right.object();
  return std::is_eq(compare_values(left, right));
}

}  // namespace gpu_runner
