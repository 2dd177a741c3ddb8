// The dynamic value of expressions, contexts and JSON messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace gpu_runner {

class Value;
class Object;
using Array = std::vector<Value>;

// Immutable and cheap to copy: copies share their array or object.
class Value {
 public:
  enum class Kind { null, boolean, number, string, array, object };

  Value() = default;
  Value(bool boolean) : data_(boolean) {}
  Value(double number) : data_(number) {}
  Value(std::integral auto number) : data_(static_cast<double>(number)) {}
  Value(std::string text) : data_(std::move(text)) {}
  Value(std::string_view text) : data_(std::string(text)) {}
  Value(const char* text) : data_(std::string(text)) {}
  Value(Array items);
  Value(Object entries);
  Value(const std::vector<std::string>& texts);

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(data_.index()); }
  [[nodiscard]] bool is_null() const { return kind() == Kind::null; }
  [[nodiscard]] bool is_boolean() const { return kind() == Kind::boolean; }
  [[nodiscard]] bool is_number() const { return kind() == Kind::number; }
  [[nodiscard]] bool is_string() const { return kind() == Kind::string; }
  [[nodiscard]] bool is_array() const { return kind() == Kind::array; }
  [[nodiscard]] bool is_object() const { return kind() == Kind::object; }

  // These convert nothing and never fail: a value of another kind reads as false, zero or empty.
  // So a message from outside can be read without a check at each level.
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const Array& array() const;
  [[nodiscard]] const Object& object() const;
  // Also reads a string of digits, which is how 64-bit numbers travel.
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::vector<std::string> strings() const;

  // Null if this is no object or lacks the key.
  [[nodiscard]] const Value& operator[](std::string_view key) const;

 private:
  std::variant<std::monostate, bool, double, std::string, std::shared_ptr<const Array>,
               std::shared_ptr<const Object>>
      data_;
};

enum class KeyCase { ignored, exact };

// Keeps its keys in the order in which they were first set.
class Object {
 public:
  using Entry = std::pair<std::string, Value>;

  Object() = default;
  explicit Object(KeyCase key_case) : key_case_(key_case) {}
  Object(std::initializer_list<Entry> entries);

  void set(std::string key, Value value);
  // Sets each entry of `other`.
  void merge(const Object& other);
  [[nodiscard]] const Value* find(std::string_view key) const;
  // Null if the key is missing.
  [[nodiscard]] const Value& operator[](std::string_view key) const;

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  [[nodiscard]] std::size_t position_of(std::string_view key) const;
  [[nodiscard]] std::string index_key(std::string_view key) const;

  KeyCase key_case_ = KeyCase::ignored;
  std::vector<Entry> entries_;
  // Empty while a search through entries_ is faster.
  std::unordered_map<std::string, std::size_t> index_;
};

}  // namespace gpu_runner
