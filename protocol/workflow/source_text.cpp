#include "protocol/workflow/source_text.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool continues_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

bool ends_line(std::string_view text, std::size_t offset) {
  return text[offset] == '\n' || (text[offset] == '\r' && text.substr(offset, 2) != "\r\n");
}

}  // namespace

std::string_view showable_text(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return {};
  return without_bom(text);
}

std::size_t offset_of(std::string_view text, Position position) {
  std::size_t offset = 0;
  for (int line = 1; line < position.line && offset < text.size(); ++offset) {
    if (ends_line(text, offset)) ++line;
  }
  for (int column = 0; offset < text.size(); ++offset) {
    if (text[offset] == '\r' || text[offset] == '\n') break;
    if (!continues_character(text[offset]) && ++column >= position.column) break;
  }
  return offset;
}

Position position_of(std::string_view text, std::size_t offset) {
  Position position{1, 1};
  for (std::size_t i = 0; i < offset && i < text.size(); ++i) {
    if (ends_line(text, i)) {
      position = {position.line + 1, 1};
    } else if (!continues_character(text[i])) {
      ++position.column;
    }
  }
  return position;
}

}  // namespace gpu_runner
