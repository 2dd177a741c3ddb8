#include "protocol/job/template.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Kind = Template::Kind;

Failure error_at(Position position, std::string_view message) {
  if (position.line == 0) return bad_input("{}", message);
  return bad_input("(Line: {}, Col: {}): {}", position.line, position.column, message);
}

Failure unexpected(Position position, const Value& value) {
  if (value.is_array()) return error_at(position, "A sequence was not expected");
  if (value.is_object()) return error_at(position, "A mapping was not expected");
  return error_at(position, fmt::format("Unexpected value '{}'", to_text(value)));
}

Result<std::string> as_text(Position position, const Value& value) {
  if (value.is_array() || value.is_object()) return unexpected(position, value);
  return to_text(value);
}

// An expression that gives an array adds each of its items to the sequence around it.
Result<Value> evaluate_sequence(const Template& source, const Scope& scope) {
  Array items;
  for (const auto& item : source.items) {
    TRY_ASSIGN(Value value, evaluate(item, scope));
    if (item.kind == Kind::expression && value.is_array()) {
      items.insert(items.end(), value.array().begin(), value.array().end());
    } else {
      items.push_back(std::move(value));
    }
  }
  return Value(std::move(items));
}

// The entries of a mapping so far, each with the place to blame for its value.
struct Entries {
  Object values;
  std::vector<Position> positions;

  Result<> add(std::string key, Value value, const TemplateEntry& from) {
    if (values.find(key) != nullptr) {
      return error_at(from.key.position, fmt::format("'{}' is already defined", key));
    }
    values.set(std::move(key), std::move(value));
    positions.push_back(from.value.position);
    return {};
  }
};

Result<Entries> evaluate_entries(const Template& source, const Scope& scope) {
  Entries entries;
  for (const auto& entry : source.entries) {
    TRY_ASSIGN(Value value, evaluate(entry.value, scope));
    if (entry.key.kind != Kind::insert) {
      TRY_ASSIGN(std::string key, evaluate_text(entry.key, scope));
      TRY(entries.add(std::move(key), std::move(value), entry));
      continue;
    }
    const bool is_nothing = value.is_null() || (value.is_string() && value.string().empty());
    if (!value.is_object() && !is_nothing) {
      return error_at(entry.value.position, "Expected a mapping");
    }
    for (const auto& [key, inserted] : value.object()) {
      TRY(entries.add(key, inserted, entry));
    }
  }
  return entries;
}

Result<Entries> evaluate_as_mapping(const Template& source, const Scope& scope) {
  if (source.kind == Kind::mapping) return evaluate_entries(source, scope);
  TRY_ASSIGN(const Value value, evaluate(source, scope));
  if (!value.is_object() && !value.is_null()) return unexpected(source.position, value);
  return Entries{value.object(), std::vector(value.object().size(), source.position)};
}

// The arguments of `text` if the whole of it is one call of format(), else none.
std::vector<std::string_view> format_arguments(std::string_view text) {
  constexpr std::string_view start = "format(";
  if (!text.starts_with(start) || !text.ends_with(')')) return {};
  text = text.substr(start.size(), text.size() - start.size() - 1);
  std::vector<std::string_view> arguments;
  std::size_t begin = 0;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\'') quoted = !quoted;
    if (quoted) continue;
    if (text[i] == '(' || text[i] == '[') ++depth;
    if (text[i] == ')' || text[i] == ']') --depth;
    if (depth < 0) return {};
    if (text[i] != ',' || depth > 0) continue;
    arguments.push_back(trim(text.substr(begin, i - begin)));
    begin = i + 1;
  }
  arguments.push_back(trim(text.substr(begin)));
  return arguments;
}

// Undoes the format() that text mixed with expressions became.
std::optional<std::string> unfold_format(std::string_view expression) {
  const auto arguments = format_arguments(expression);
  if (arguments.size() < 2) return std::nullopt;
  const auto first = Expression::parse(arguments.front(), {});
  const auto pattern = first ? first->string_literal() : std::nullopt;
  if (!pattern) return std::nullopt;
  std::string text;
  for (std::string_view rest = *pattern; !rest.empty();) {
    const bool doubled = rest.starts_with("{{") || rest.starts_with("}}");
    if (doubled || rest.front() != '{') {
      text += rest.front();
      rest.remove_prefix(doubled ? 2 : 1);
      continue;
    }
    const auto end = rest.find('}');
    if (end == std::string_view::npos) return std::nullopt;
    const auto index = parse_integer(rest.substr(1, end - 1)).value_or(-1);
    if (index < 0 || index >= std::ssize(arguments) - 1) return std::nullopt;
    text += fmt::format("${{{{ {} }}}}", arguments[static_cast<std::size_t>(index) + 1]);
    rest.remove_prefix(end + 1);
  }
  return text;
}

}  // namespace

const Template& Template::operator[](std::string_view key) const {
  static const Template absent;
  const auto found = std::ranges::find_if(entries, [&](const TemplateEntry& entry) {
    return entry.key.kind == Kind::literal && equals_ignoring_case(entry.key.value.string(), key);
  });
  return found == entries.end() ? absent : found->value;
}

Template literal_template(Value value) {
  return {.kind = Kind::literal, .value = std::move(value)};
}

Template expression_template(std::string text) {
  return {.kind = Kind::expression, .value = std::move(text)};
}

Result<Value> evaluate(const Template& source, const Scope& scope) {
  switch (source.kind) {
    case Kind::absent:
    case Kind::literal:
      return source.value;
    case Kind::expression: {
      auto value = evaluate_expression(source.value.string(), scope);
      if (!value) return error_at(source.position, value.error().message);
      return value;
    }
    case Kind::sequence:
      return evaluate_sequence(source, scope);
    case Kind::mapping: {
      TRY_ASSIGN(Entries entries, evaluate_entries(source, scope));
      return Value(std::move(entries.values));
    }
    case Kind::insert:
      break;
  }
  return error_at(source.position,
                  "The expression directive 'insert' is not supported in this context");
}

Result<std::string> evaluate_text(const Template& source, const Scope& scope) {
  TRY_ASSIGN(const Value value, evaluate(source, scope));
  return as_text(source.position, value);
}

Result<Object> evaluate_text_map(const Template& source, const Scope& scope) {
  TRY_ASSIGN(const Entries entries, evaluate_as_mapping(source, scope));
  Object texts;
  auto position = entries.positions.begin();
  for (const auto& [key, value] : entries.values) {
    if (key.empty()) return unexpected(source.position, key);
    TRY_ASSIGN(std::string text, as_text(*position++, value));
    texts.set(key, std::move(text));
  }
  return texts;
}

Result<bool> evaluate_boolean(const Template& source, const Scope& scope, bool fallback) {
  if (!source.present()) return fallback;
  TRY_ASSIGN(const Value value, evaluate(source, scope));
  if (!value.is_boolean()) return unexpected(source.position, value);
  return value.boolean();
}

Result<double> evaluate_number(const Template& source, const Scope& scope, double fallback) {
  if (!source.present()) return fallback;
  TRY_ASSIGN(const Value value, evaluate(source, scope));
  if (!value.is_number()) return unexpected(source.position, value);
  return value.number();
}

std::string display_text(const Template& source) {
  if (source.kind == Kind::insert) return "${{ insert }}";
  if (source.kind != Kind::expression) return to_text(source.value);
  const auto& expression = source.value.string();
  return unfold_format(expression).value_or("${{ " + expression + " }}");
}

}  // namespace gpu_runner
