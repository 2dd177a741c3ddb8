#include "protocol/github/job/tokens.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

enum class TokenType { string, sequence, mapping, expression, insert, boolean, number, null };
enum class DataType { string, array, dictionary, boolean, number, exact_dictionary };

int read_position(const Value& number) {
  return static_cast<int>(std::clamp<std::int64_t>(number.integer(), 0, 1'000'000'000));
}

// Inside a collection, null is a value like any other.
Result<Template> read_member(const Value& token) {
  if (token.is_null()) return literal_template({});
  return read_template_token(token);
}

Result<Template> read_sequence(const Value& items) {
  Template sequence{.kind = Template::Kind::sequence};
  for (const Value& item : items.array()) {
    TRY_ASSIGN(Template member, read_member(item));
    sequence.items.push_back(std::move(member));
  }
  return sequence;
}

Result<Template> read_mapping(const Value& pairs) {
  Template mapping{.kind = Template::Kind::mapping};
  for (const Value& pair : pairs.array()) {
    TRY_ASSIGN(Template key, read_member(pair["Key"]));
    TRY_ASSIGN(Template value, read_member(pair["Value"]));
    mapping.entries.push_back({std::move(key), std::move(value)});
  }
  return mapping;
}

Result<Template> read_typed_token(const Value& token) {
  const int type =
      token["type"].is_null()
          ? 0
          : read_enum(token["type"], {"string", "sequence", "mapping", "basicExpression",
                                      "insertExpression", "boolean", "number", "null"});
  if (type < 0) return fail("a template token has an unknown type");
  switch (static_cast<TokenType>(type)) {
    case TokenType::string:
      return literal_template(token["lit"].string());
    case TokenType::sequence:
      return read_sequence(token["seq"]);
    case TokenType::mapping:
      return read_mapping(token["map"]);
    case TokenType::expression:
      return expression_template(token["expr"].string());
    case TokenType::insert:
      return Template{.kind = Template::Kind::insert};
    case TokenType::boolean:
      return literal_template(token["bool"].boolean());
    case TokenType::number:
      return literal_template(token["num"].number());
    case TokenType::null:
      break;
  }
  return literal_template({});
}

Result<Value> read_array(const Value& items) {
  Array values;
  for (const Value& item : items.array()) {
    TRY_ASSIGN(Value value, read_context_data(item));
    values.push_back(std::move(value));
  }
  return values;
}

Result<Value> read_dictionary(const Value& pairs, KeyCase keys) {
  Object dictionary(keys);
  for (const Value& pair : pairs.array()) {
    TRY_ASSIGN(Value value, read_context_data(pair["v"]));
    dictionary.set(pair["k"].string(), std::move(value));
  }
  return dictionary;
}

}  // namespace

Result<Template> read_template_token(const Value& token) {
  if (token.is_null()) return Template();
  if (token.is_array()) return fail("a list stands where a template token should");
  if (!token.is_object()) return literal_template(token);
  TRY_ASSIGN(Template read, read_typed_token(token));
  read.position = {read_position(token["line"]), read_position(token["col"])};
  return read;
}

Result<Value> read_context_data(const Value& data) {
  if (data.is_array()) return fail("a list stands where context data should");
  if (!data.is_object()) return data;
  const int type = data["t"].is_null()
                       ? 0
                       : read_enum(data["t"], {"string", "array", "dictionary", "boolean", "number",
                                               "caseSensitiveDictionary"});
  if (type < 0) return fail("context data has an unknown type");
  switch (static_cast<DataType>(type)) {
    case DataType::array:
      return read_array(data["a"]);
    case DataType::dictionary:
      return read_dictionary(data["d"], KeyCase::ignored);
    case DataType::exact_dictionary:
      return read_dictionary(data["d"], KeyCase::exact);
    case DataType::boolean:
      return data["b"].boolean();
    case DataType::number:
      return data["n"].number();
    case DataType::string:
      break;
  }
  return data["s"].string();
}

int read_enum(const Value& value, std::initializer_list<std::string_view> names) {
  int position = 0;
  for (const std::string_view name : names) {
    const bool named = value.is_number() ? value.integer() == position
                                         : equals_ignoring_case(value.string(), name);
    if (named && !name.empty()) return position;
    ++position;
  }
  return -1;
}

}  // namespace gpu_runner
