#include "protocol/workflow/yaml_scalar.hpp"

#include <charconv>
#include <limits>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view digits = "0123456789";

bool consists_of(std::string_view text, std::string_view characters) {
  return !text.empty() && text.find_first_not_of(characters) == std::string_view::npos;
}

std::string_view without_sign(std::string_view text) {
  return text.starts_with('-') || text.starts_with('+') ? text.substr(1) : text;
}

bool is_null(std::string_view text) {
  return text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL";
}

std::optional<double> parse_float(std::string_view text) {
  using Limits = std::numeric_limits<double>;
  if (text == ".nan" || text == ".NaN" || text == ".NAN") return Limits::quiet_NaN();
  const double sign = text.starts_with('-') ? -1 : 1;
  text = without_sign(text);
  if (text == ".inf" || text == ".Inf" || text == ".INF") return sign * Limits::infinity();
  // from_chars() would also take "inf", "nan" and a second sign.
  if (!consists_of(text.substr(0, 1), "0123456789.")) return std::nullopt;
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) return std::nullopt;
  return sign * number;
}

std::optional<double> parse_whole_number(std::string_view text) {
  if (consists_of(without_sign(text), digits)) return parse_float(text);
  const bool hex = text.starts_with("0x");
  if (!hex && !text.starts_with("0o")) return std::nullopt;
  if (!consists_of(text.substr(2), "0123456789abcdefABCDEF")) return std::nullopt;
  const auto number = parse_integer(text.substr(2), hex ? 16 : 8);
  if (!number) return std::nullopt;
  return static_cast<double>(*number);
}

template <typename T>
std::optional<Value> as_value(const std::optional<T>& parsed) {
  if (!parsed) return std::nullopt;
  return Value(*parsed);
}

}  // namespace

std::optional<bool> parse_yaml_boolean(std::string_view text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  return std::nullopt;
}

std::optional<double> parse_yaml_number(std::string_view text) {
  const auto whole = parse_whole_number(text);
  return whole ? whole : parse_float(text);
}

Value plain_scalar(std::string_view text) {
  if (is_null(text)) return {};
  if (const auto boolean = parse_yaml_boolean(text)) return *boolean;
  if (const auto number = parse_yaml_number(text)) return *number;
  return text;
}

std::optional<Value> typed_scalar(std::string_view type, std::string_view text) {
  if (type == "bool") return as_value(parse_yaml_boolean(text));
  if (type == "int") return as_value(parse_whole_number(text));
  if (type == "float") return as_value(parse_float(text));
  if (!is_null(text)) return std::nullopt;
  return Value();
}

}  // namespace gpu_runner
