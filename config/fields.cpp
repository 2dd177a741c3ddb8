#include "config/fields.hpp"

#include <algorithm>

#include "config/values.hpp"
#include "support/text.hpp"

namespace gpu_runner::fields {

using std::chrono::milliseconds;

NumberField number(int& target, int least, int most) {
  return {[&target, least, most](std::int64_t value) -> Result<> {
    if (value < least || value > most) return fail("must be from {} to {}", least, most);
    target = static_cast<int>(value);
    return {};
  }};
}

TextField text(std::string& target, Check check) {
  return {[&target, check](const std::string& value) {
    target = value;
    return check(value);
  }};
}

TextField optional_text(std::string& target, Check check) {
  return {[&target, check](const std::string& value) {
    target = value;
    return value.empty() ? Result<>() : check(value);
  }};
}

ListField list(std::vector<std::string>& target, Check check) {
  return {[&target, check](const std::string& value) {
    target.push_back(value);
    return check(value);
  }};
}

NumberListField ports(std::vector<int>& target) {
  return {[&target](std::int64_t value) {
    return number(target.emplace_back(), 1, 65'535).set(value);
  }};
}

ListField volume_names(std::vector<VolumeSettings>& target) {
  return {[&target](const std::string& value) {
    target.push_back({.name = value});
    return check_word(value);
  }};
}

TextField duration(milliseconds& target, milliseconds least, milliseconds most) {
  constexpr std::string_view expected = R"(a duration such as "500ms", "7.5s", "5m" or "1h30m")";
  const auto set = [=, &target](const std::string& value) -> Result<> {
    const auto parsed = parse_duration(value);
    if (!parsed) return fail("must be {}", expected);
    if (*parsed < least || *parsed > most) {
      return fail("must be from {} to {}", format_duration(least), format_duration(most));
    }
    target = *parsed;
    return {};
  };
  return {set, expected};
}

TextField bytes(std::uint64_t& target) {
  const auto set = [&target](const std::string& value) {
    target = parse_size(value).value_or(0);
    return check_size(value);
  };
  return {set, R"(a size such as "500M" or "20Gi")"};
}

TextField choice(std::vector<std::string> names, std::function<void(int)> store) {
  return {
      [names = std::move(names), store = std::move(store)](const std::string& value) -> Result<> {
        const auto found = std::ranges::find(names, value);
        if (found == names.end()) {
          const std::vector<std::string> others(names.begin(), names.end() - 1);
          return fail(R"(must be "{}" or "{}")", join(others, R"(", ")"), names.back());
        }
        store(static_cast<int>(found - names.begin()));
        return {};
      }};
}

MapField variables(std::map<std::string, std::string>& target) {
  return {[&target](const std::string& name, const std::string& value) {
    target[name] = value;
    return check_variable(name, value);
  }};
}

}  // namespace gpu_runner::fields
