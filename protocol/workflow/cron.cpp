#include "protocol/workflow/cron.hpp"

#include <algorithm>
#include <array>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Field {
  int lowest = 0;
  int highest = 0;
  // For the values from `lowest` on.
  std::string_view names;
};

constexpr std::array<Field, 5> fields = {{
    {0, 59},
    {0, 23},
    {1, 31},
    {1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"},
    {0, 6, "sun mon tue wed thu fri sat"},
}};

std::optional<std::int64_t> value_of(std::string_view text, const Field& field) {
  const auto names = split(field.names, ' ');
  const auto named = std::ranges::find(names, to_lower(text));
  if (named != names.end()) return field.lowest + (named - names.begin());
  const auto number = parse_integer(text);
  if (!number || *number < field.lowest || *number > field.highest) return std::nullopt;
  return number;
}

bool is_valid_range(std::string_view text, const Field& field) {
  if (text == "*") return true;
  const auto ends = split(text, '-');
  if (ends.empty() || ends.size() > 2) return false;
  const auto first = value_of(ends.front(), field);
  const auto last = value_of(ends.back(), field);
  return first && last && *first <= *last;
}

bool is_valid_item(std::string_view text, const Field& field) {
  const auto slash = text.find('/');
  if (!is_valid_range(text.substr(0, slash), field)) return false;
  if (slash == std::string_view::npos) return true;
  const auto step = parse_integer(text.substr(slash + 1)).value_or(0);
  return step > 0 && step <= field.highest;
}

}  // namespace

bool is_valid_cron(std::string_view text) {
  auto parts = split(text, ' ');
  std::erase(parts, "");
  return std::ranges::equal(parts, fields, [](const std::string& part, const Field& field) {
    return std::ranges::all_of(split(part, ','),
                               [&](const auto& item) { return is_valid_item(item, field); });
  });
}

}  // namespace gpu_runner
