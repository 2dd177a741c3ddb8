#include "daemon/workflow/plan/unknowns.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

void collect_paths(const Template& source, const Scope& scope, std::vector<ContextPath>& paths) {
  if (source.kind == Template::Kind::expression) {
    if (const auto parsed = Expression::parse(source.value.string(), scope)) {
      const auto own = parsed->context_paths();
      paths.insert(paths.end(), own.begin(), own.end());
    }
  }
  for (const auto& item : source.items) {
    collect_paths(item, scope, paths);
  }
  for (const auto& entry : source.entries) {
    collect_paths(entry.key, scope, paths);
    collect_paths(entry.value, scope, paths);
  }
}

template <typename Predicate>
std::optional<std::string> first_path(const Template& source, const Scope& scope,
                                      Predicate predicate) {
  std::vector<ContextPath> paths;
  collect_paths(source, scope, paths);
  const auto found = std::ranges::find_if(paths, predicate);
  if (found == paths.end()) return std::nullopt;
  return join(*found, ".");
}

// Whether one lies within the other.
bool overlap(const ContextPath& a, const ContextPath& b) {
  const auto [end_of_a, end_of_b] = std::ranges::mismatch(a, b, equals_ignoring_case);
  return end_of_a == a.end() || end_of_b == b.end();
}

bool is_empty(const ContextPath& path, const Scope& scope) {
  Value value = scope.contexts[path.front()];
  for (std::size_t level = 1; level < path.size(); ++level) {
    value = Value(value[path[level]]);
  }
  return to_text(value).empty();
}

}  // namespace

std::optional<std::string> Unknowns::read_by(const Template& source, const Scope& scope) const {
  return first_path(source, scope, [&](const ContextPath& read) {
    return std::ranges::any_of(paths_, [&](const auto& path) { return overlap(read, path); });
  });
}

std::optional<std::string> empty_value_read_by(const Template& source, const Scope& scope) {
  return first_path(source, scope, [&](const ContextPath& read) {
    const bool is_given_by_hand =
        overlap(read, {"inputs"}) || overlap(read, {"vars"}) || overlap(read, {"github", "event"});
    return is_given_by_hand && is_empty(read, scope);
  });
}

}  // namespace gpu_runner
