#include "protocol/expression/functions.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "protocol/expression/conversions.hpp"
#include "protocol/expression/json_functions.hpp"
#include "protocol/expression/unicode.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t most_arguments = 255;
constexpr std::size_t largest_result_mib = 10;

using TextTest = bool (*)(std::string_view text, std::string_view part);

Result<Value> test_text(const Value& text, const LazyArguments& arguments, TextTest test) {
  if (is_collection(text)) return false;
  TRY_ASSIGN(const Value part, arguments.evaluate(1));
  return !is_collection(part) && test(fold_case(to_text(text)), fold_case(to_text(part)));
}

Result<Value> call_starts_with(const LazyArguments& arguments) {
  TRY_ASSIGN(const Value subject, arguments.evaluate(0));
  return test_text(subject, arguments, [](auto text, auto part) { return text.starts_with(part); });
}

Result<Value> call_ends_with(const LazyArguments& arguments) {
  TRY_ASSIGN(const Value subject, arguments.evaluate(0));
  return test_text(subject, arguments, [](auto text, auto part) { return text.ends_with(part); });
}

// Unlike find(), memmem() takes linear time whatever the texts are.
bool holds_text(std::string_view text, std::string_view part) {
  return part.empty() || ::memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

Result<Value> call_contains(const LazyArguments& arguments) {
  TRY_ASSIGN(const Value subject, arguments.evaluate(0));
  if (subject.array().empty()) return test_text(subject, arguments, holds_text);
  TRY_ASSIGN(const Value wanted, arguments.evaluate(1));
  return std::ranges::any_of(subject.array(),
                             [&](const Value& item) { return values_equal(item, wanted); });
}

Result<Value> call_join(const LazyArguments& arguments) {
  TRY_ASSIGN(const Value items, arguments.evaluate(0));
  if (!is_collection(items)) return to_text(items);
  std::string separator = ",";
  if (arguments.count > 1 && items.array().size() > 1) {
    TRY_ASSIGN(const Value given, arguments.evaluate(1));
    if (!is_collection(given)) separator = to_text(given);
  }
  std::string text;
  for (const Value& item : items.array()) {
    if (&item != items.array().data()) text += separator;
    text += to_text(item);
    TRY(check_result_size("join", text.size()));
  }
  return text;
}

Result<Value> call_case(const LazyArguments& arguments) {
  for (std::size_t position = 0; position + 1 < arguments.count; position += 2) {
    TRY_ASSIGN(const Value predicate, arguments.evaluate(position));
    if (!predicate.is_boolean()) return fail("case predicate must evaluate to a boolean value");
    if (predicate.boolean()) return arguments.evaluate(position + 1);
  }
  return arguments.evaluate(arguments.count - 1);
}

// Takes "{N}" from the front of `rest`, which is the end of `format`.
Result<std::size_t> take_placeholder(std::string_view& rest, std::string_view format) {
  const auto end = rest.find_first_not_of("0123456789", 1);
  const auto number = parse_integer(rest.substr(1, end - 1));
  const bool well_formed = rest.front() == '{' && end != std::string_view::npos && number &&
                           static_cast<std::size_t>(*number) <= most_arguments;
  const std::string_view tail = well_formed ? rest.substr(end) : "";
  const auto close = tail.find('}');
  if (close == std::string_view::npos || (close > 0 && tail.front() != ':')) {
    return fail("The following format string is invalid: {}", format);
  }
  if (close > 1) return fail("The format specifiers '{}' are not valid", tail.substr(1, close - 1));
  rest = tail.substr(close + 1);
  return static_cast<std::size_t>(*number);
}

Result<Value> call_format(const LazyArguments& arguments) {
  TRY_ASSIGN(const Value first, arguments.evaluate(0));
  const std::string format = to_text(first);
  std::map<std::size_t, std::string> evaluated;
  std::string text;
  for (std::string_view rest = format; !rest.empty();) {
    const std::size_t plain = std::min(rest.find_first_of("{}"), rest.size());
    if (plain > 0) {
      text += rest.substr(0, plain);
      rest.remove_prefix(plain);
    } else if (rest.starts_with("{{") || rest.starts_with("}}")) {
      text += rest.front();
      rest.remove_prefix(2);
    } else {
      TRY_ASSIGN(const std::size_t number, take_placeholder(rest, format));
      if (number + 1 >= arguments.count) {
        return fail("The following format string references more arguments than were supplied: {}",
                    format);
      }
      if (!evaluated.contains(number)) {
        TRY_ASSIGN(const Value argument, arguments.evaluate(number + 1));
        evaluated[number] = to_text(argument);
      }
      text += evaluated[number];
    }
    TRY(check_result_size("format", text.size()));
  }
  return text;
}

Result<Value> call_to_json(const LazyArguments& arguments) {
  return arguments.evaluate(0).and_then(expression_to_json);
}

Result<Value> call_from_json(const LazyArguments& arguments) {
  return arguments.evaluate(0).map(to_text).and_then(expression_from_json);
}

struct BuiltIn {
  std::string_view name;
  Arity arity;
  Result<Value> (*call)(const LazyArguments&);
};

constexpr auto built_ins = std::to_array<BuiltIn>({
    {"case", {3, most_arguments}, call_case},
    {"contains", {2, 2}, call_contains},
    {"endsWith", {2, 2}, call_ends_with},
    {"format", {1, most_arguments}, call_format},
    {"fromJSON", {1, 1}, call_from_json},
    {"join", {1, 2}, call_join},
    {"startsWith", {2, 2}, call_starts_with},
    {"toJSON", {1, 1}, call_to_json},
});

const auto* find_named(const auto& functions, std::string_view name) {
  const auto found = std::ranges::find_if(
      functions, [&](const auto& function) { return equals_ignoring_case(function.name, name); });
  return found == functions.end() ? nullptr : &*found;
}

}  // namespace

std::optional<Arity> arity_of(std::string_view function, const Scope& scope) {
  if (const auto* built_in = find_named(built_ins, function)) return built_in->arity;
  const auto* extra = find_named(scope.functions, function);
  if (extra == nullptr) return std::nullopt;
  return Arity{extra->min_arguments, extra->max_arguments};
}

Result<Value> call_function(std::string_view function, const LazyArguments& arguments,
                            const Scope& scope) {
  if (const auto* built_in = find_named(built_ins, function)) return built_in->call(arguments);
  const auto* extra = find_named(scope.functions, function);
  if (extra == nullptr || !extra->call) {
    return fail("The function '{}' is not available here", function);
  }
  Array values(arguments.count);
  for (std::size_t position = 0; position < values.size(); ++position) {
    TRY_ASSIGN(values[position], arguments.evaluate(position));
  }
  return extra->call(values);
}

Result<> check_result_size(std::string_view function, std::size_t bytes) {
  if (bytes <= largest_result_mib << 20) return {};
  return fail(
      "The maximum allowed memory size was exceeded while evaluating the following expression: "
      "{}(...). The limit is {} MiB",
      function, largest_result_mib);
}

}  // namespace gpu_runner
