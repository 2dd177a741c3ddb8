#include "protocol/value/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace gpu_runner {
namespace {

using Json = nlohmann::json;

constexpr std::size_t deepest_nesting = 256;

// Builds Values straight from the parser's events, without a second tree.
class ValueBuilder {
 public:
  explicit ValueBuilder(KeyCase keys) : keys_(keys) {}

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool start_array(std::size_t /*size*/) { return open(false); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    open_.back().key = std::move(name);
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) {
    result_ = fail("invalid JSON at byte {}", position);
    return false;
  }

  Result<Value> take() { return std::move(result_); }

 private:
  struct Collection {
    bool is_object;
    Object entries;
    Array items;
    std::string key;
  };

  bool open(bool is_object) {
    if (open_.size() == deepest_nesting) {
      result_ = fail("the JSON is nested deeper than the limit of {} levels", deepest_nesting);
      return false;
    }
    open_.push_back({is_object, Object(keys_)});
    return true;
  }

  bool close() {
    Collection done = std::move(open_.back());
    open_.pop_back();
    return add(done.is_object ? Value(std::move(done.entries)) : Value(std::move(done.items)));
  }

  bool add(Value value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (open_.back().is_object) {
      open_.back().entries.set(std::move(open_.back().key), std::move(value));
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  KeyCase keys_;
  std::vector<Collection> open_;
  Result<Value> result_;
};

class JsonWriter {
 public:
  explicit JsonWriter(JsonLayout layout) : indented_(layout == JsonLayout::indented) {}

  void write(const Value& value) {
    switch (value.kind()) {
      case Value::Kind::null:
        text_ += "null";
        return;
      case Value::Kind::boolean:
        text_ += value.boolean() ? "true" : "false";
        return;
      case Value::Kind::number:
        write_number(value.number());
        return;
      case Value::Kind::string:
        write_string(value.string());
        return;
      case Value::Kind::array:
        write_all('[', value.array(), ']');
        return;
      case Value::Kind::object:
        write_all('{', value.object(), '}');
        return;
    }
  }

  std::string take() { return std::move(text_); }

 private:
  void write(const Object::Entry& entry) {
    write_string(entry.first);
    text_ += indented_ ? ": " : ":";
    write(entry.second);
  }

  void write_number(double number) {
    const bool whole = std::abs(number) < 9e18 && number == std::trunc(number);
    text_ += whole ? std::to_string(static_cast<std::int64_t>(number)) : Json(number).dump();
  }

  void write_string(const std::string& text) {
    text_ += Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  void write_all(char open, const auto& members, char close) {
    text_ += open;
    ++depth_;
    const char* separator = "";
    for (const auto& member : members) {
      text_ += std::exchange(separator, ",");
      break_line();
      write(member);
    }
    --depth_;
    if (!members.empty()) break_line();
    text_ += close;
  }

  void break_line() {
    if (indented_) text_.append("\n").append(2 * depth_, ' ');
  }

  bool indented_;
  std::size_t depth_ = 0;
  std::string text_;
};

}  // namespace

Result<Value> parse_json(std::string_view text, KeyCase keys) {
  ValueBuilder builder(keys);
  Json::sax_parse(text, &builder);
  return builder.take();
}

std::string to_json(const Value& value, JsonLayout layout) {
  JsonWriter writer(layout);
  writer.write(value);
  return writer.take();
}

}  // namespace gpu_runner
