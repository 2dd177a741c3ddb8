#include "daemon/app/text_width.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "daemon/app/terminal.hpp"

namespace gpu_runner {
namespace {

bool starts_character(unsigned char byte) {
  return (byte & 0xc0) != 0x80;
}

// Where the character after the first `count` starts.
std::size_t offset_after(std::string_view text, std::size_t count) {
  for (std::size_t offset = 0; offset < text.size(); ++offset) {
    if (starts_character(text[offset]) && count-- == 0) return offset;
  }
  return text.size();
}

}  // namespace

std::size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

std::string shortened(std::string_view text, std::size_t limit) {
  const std::size_t count = character_count(text);
  if (count <= limit) return std::string(text);
  const std::size_t head = limit / 3;
  const std::size_t tail = limit - head - 1;
  return fmt::format("{}…{}", text.substr(0, offset_after(text, head)),
                     text.substr(offset_after(text, count - tail)));
}

std::string name_cell(std::string_view name) {
  constexpr std::size_t widest = 60;
  std::string line(name);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t' || c == '\x1b'; }, ' ');
  return shortened(Terminal(stdout).sanitized(line), widest);
}

}  // namespace gpu_runner
