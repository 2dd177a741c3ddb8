#include "agent/container/gate/judge/fields.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner::gate {

bool is_default(const Value& value) {
  const auto has_default = [](const Object::Entry& entry) { return is_default(entry.second); };
  return !value.boolean() && value.number() == 0 && value.string().empty() &&
         std::ranges::all_of(value.array(), is_default) &&
         std::ranges::all_of(value.object(), has_default);
}

Fields::Fields(const Value& object) : left_(object.object().begin(), object.object().end()) {}

Value Fields::take(std::string_view name) {
  const auto matches = [name](const Object::Entry& entry) {
    return equals_ignoring_case(entry.first, name);
  };
  const auto last = std::find_if(left_.rbegin(), left_.rend(), matches);
  Value found = last == left_.rend() ? Value() : last->second;
  std::erase_if(left_, matches);
  return found;
}

void Fields::copy(std::initializer_list<std::string_view> names, Object& target) {
  for (const auto name : names) {
    Value value = take(name);
    if (!value.is_null()) target.set(std::string(name), std::move(value));
  }
}

void Fields::drop(std::initializer_list<std::string_view> names) {
  for (const auto name : names) {
    take(name);
  }
}

Result<> Fields::finish() const {
  for (const auto& [name, value] : left_) {
    if (is_default(value)) continue;
    return bad_input("gpu-runner does not pass '{}' on to the container engine; leave it out",
                     name);
  }
  return {};
}

Value with_field(const Value& object, std::string_view name, Value value) {
  Object changed = object.object();
  changed.set(std::string(name), std::move(value));
  return changed;
}

}  // namespace gpu_runner::gate
