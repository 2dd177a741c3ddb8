#include "protocol/workflow/findings.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {

void Findings::add(Position position, std::string_view message) {
  constexpr std::size_t longest_message = 1000;
  if (overflowed_) return;
  std::string text(utf8_prefix(message, longest_message));
  if (text.size() < message.size()) text += "...";
  const bool repeated = std::ranges::any_of(errors_, [&](const WorkflowError& error) {
    return error.line == position.line && error.column == position.column && error.message == text;
  });
  if (repeated) return;
  overflowed_ = errors_.size() == limit;
  if (overflowed_) return;
  const auto place = [](const WorkflowError& error) { return std::pair(error.line, error.column); };
  const auto later =
      std::ranges::upper_bound(errors_, std::pair(position.line, position.column), {}, place);
  errors_.insert(later, {position.line, position.column, std::move(text)});
}

WorkflowErrors Findings::located(std::string_view file, std::string_view text) const {
  WorkflowErrors errors = errors_;
  if (overflowed_) {
    errors.push_back({.message = fmt::format("There are more errors than these {}", limit)});
  }
  locate_errors(errors, file, text);
  return errors;
}

}  // namespace gpu_runner
