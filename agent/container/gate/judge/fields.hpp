// Reads a request's JSON object field by field, so that nothing unread reaches the engine.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

namespace gpu_runner::gate {

// Null, false, zero or empty, or a collection of only such: what clients send for "not asked for".
[[nodiscard]] bool is_default(const Value& value);

// Names match in any letter case and the last one wins, as in the engines.
class Fields {
 public:
  explicit Fields(const Value& object);

  // Null if it is missing.
  Value take(std::string_view name);
  void copy(std::initializer_list<std::string_view> names, Object& target);
  void drop(std::initializer_list<std::string_view> names);
  // Refuses a field that was not taken and asks for something.
  [[nodiscard]] Result<> finish() const;

 private:
  std::vector<Object::Entry> left_;
};

// The object with one field set.
[[nodiscard]] Value with_field(const Value& object, std::string_view name, Value value);

}  // namespace gpu_runner::gate
