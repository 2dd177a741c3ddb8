#include "protocol/expression/unicode.hpp"

#include <algorithm>
#include <bit>
#include <clocale>
#include <cwctype>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct Character {
  char32_t code = 0;
  // 0 for an invalid byte.
  std::size_t size = 0;
};

Character first_character(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return {first, 1};
  const auto size = static_cast<std::size_t>(std::countl_one(first));
  if (size > text.size() || !is_valid_utf8(text.substr(0, size))) return {};
  char32_t code = first & (0x7fU >> size);
  for (const unsigned char byte : text.substr(1, size - 1)) {
    code = code << 6 | (byte & 0x3fU);
  }
  return {code, size};
}

void append_character(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int following = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xff80U >> following | code >> (6 * following));
  for (int shift = 6 * (following - 1); shift >= 0; shift -= 6) {
    text += static_cast<char>(0x80U | (code >> shift & 0x3fU));
  }
}

char32_t upper_case(char32_t code) {
  if (code < 0x80) return code >= 'a' && code <= 'z' ? code - 'a' + 'A' : code;
  static const locale_t unicode = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) return code;
  const char32_t upper = ::towupper_l(code, unicode);
  // The dotless i and the long s are not equal to I and S.
  return upper < 0x80 ? code : upper;
}

bool is_white_space(char32_t code) {
  constexpr std::u32string_view others = U" \x85\xa0\x1680\x2028\x2029\x202f\x205f\x3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200a) ||
         others.find(code) != std::u32string_view::npos;
}

}  // namespace

std::string fold_case(std::string_view text) {
  std::string folded;
  folded.reserve(text.size());
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (size == 0) {
      folded += text.front();
    } else {
      append_character(folded, upper_case(code));
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return folded;
}

std::size_t white_space_size(std::string_view text) {
  if (text.empty()) return 0;
  const auto [code, size] = first_character(text);
  return is_white_space(code) ? size : 0;
}

std::string_view skip_white_space(std::string_view text) {
  while (const auto size = white_space_size(text)) {
    text.remove_prefix(size);
  }
  return text;
}

std::size_t utf16_length(std::string_view text) {
  std::size_t length = 0;
  while (!text.empty()) {
    const auto size = first_character(text).size;
    length += size == 4 ? 2 : 1;
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return length;
}

}  // namespace gpu_runner
