#include "protocol/workflow/errors.hpp"

#include <algorithm>

#include "protocol/workflow/source_text.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A file's text must not steer the terminal. A tab becomes one space, which keeps the caret true.
std::string printable(std::string_view text) {
  std::string result = repair_utf8(text);
  std::ranges::replace_if(
      result, [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; }, ' ');
  return result;
}

std::string excerpt_of(std::string_view text, Position position) {
  // Of a long line, this many characters are shown on each side of the caret.
  constexpr int reach = 80;
  const int first = std::max(1, position.column - reach);
  const auto begin = offset_of(text, {position.line, first});
  const auto caret = offset_of(text, position);
  const auto end = offset_of(text, {position.line, position.column + reach});
  const std::string_view lead = first > 1 ? "..." : "";
  const bool cut = end < text.size() && text[end] != '\n' && text[end] != '\r';
  const auto before = text.substr(begin, caret - begin);
  const auto indent =
      lead.size() + static_cast<std::size_t>(position_of(before, before.size()).column);
  return fmt::format("{:>5} | {}{}{}\n{:>5} | {:>{}}", position.line, lead,
                     printable(text.substr(begin, end - begin)), cut ? "..." : "", "", "^", indent);
}

}  // namespace

void locate_errors(WorkflowErrors& errors, std::string_view file, std::string_view text) {
  text = showable_text(text);
  for (auto& error : errors) {
    if (!error.file.empty()) continue;
    error.file = file;
    if (error.line > 0 && !text.empty())
      error.excerpt = excerpt_of(text, {error.line, error.column});
  }
}

std::string render_errors(const WorkflowErrors& errors) {
  std::vector<std::string> lines;
  for (const auto& error : errors) {
    const auto place = error.line > 0 ? fmt::format(":{}:{}", error.line, error.column) : "";
    lines.push_back(printable(fmt::format("{}{}: {}", error.file, place, error.message)));
    if (!error.excerpt.empty()) lines.push_back(error.excerpt);
  }
  return join(lines, "\n");
}

}  // namespace gpu_runner
