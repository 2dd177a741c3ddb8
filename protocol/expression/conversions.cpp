#include "protocol/expression/conversions.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <cwctype>
#include <limits>

#include "protocol/expression/expression.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Character {
  char32_t code = 0;
  // 0 for an invalid byte.
  std::size_t size = 0;
};

Character first_character(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return {first, 1};
  const auto size = static_cast<std::size_t>(std::countl_one(first));
  if (size > text.size() || !is_valid_utf8(text.substr(0, size))) return {};
  char32_t code = first & (0x7fU >> size);
  for (const unsigned char byte : text.substr(1, size - 1)) {
    code = code << 6 | (byte & 0x3fU);
  }
  return {code, size};
}

void append_character(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int following = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xff80U >> following | code >> (6 * following));
  for (int shift = 6 * (following - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80U | (code >> shift & 0x3fU));
  }
}

char32_t upper_case(char32_t code) {
  if (code < 0x80) return code >= 'a' && code <= 'z' ? code - 'a' + 'A' : code;
  static const locale_t unicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) return code;
  const char32_t upper = ::towupper_l(code, unicode);
  // The dotless i and the long s are not equal to I and S.
  return upper < 0x80 ? code : upper;
}

bool is_white_space(char32_t code) {
  constexpr std::u32string_view others = U" \x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200a) ||
         others.find(code) != std::u32string_view::npos;
}

}  // namespace

std::string fold_case(std::string_view text) {
  std::string folded;
  folded.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (size == 0) {
      folded += text.front();
    } else {
      append_character(folded, upper_case(code));
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return folded;
}

std::size_t white_space_size(std::string_view text) {
  if (text.empty()) return 0;
  const auto [code, size] = first_character(text);
  return is_white_space(code) ? size : 0;
}

std::string_view skip_white_space(std::string_view text) {
  while (const auto size = white_space_size(text)) {
    text.remove_prefix(size);
  }
  return text;
}

std::size_t utf16_length(std::string_view text) {
  std::size_t length = 0;
  while (!text.empty()) {
    const auto size = first_character(text).size;
    length += size == 4 ? 2 : 1;
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return length;
}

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
