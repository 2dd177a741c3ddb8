#include "tests/fuzz/harness/target.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace gpu_runner::fuzz {

std::map<std::string, TargetFunction>& targets() {
  static std::map<std::string, TargetFunction> all;
  return all;
}

void require(bool holds, std::string_view property, std::source_location where) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: does not hold: {}\n", where.file_name(), where.line(), property);
  std::abort();
}

void require_equal(std::string_view actual, std::string_view expected, std::string_view property,
                   std::source_location where) {
  if (actual == expected) return;
  require(false, fmt::format("{}\n  actual: {}\nexpected: {}", property, actual, expected), where);
}

std::vector<std::string_view> parts_of(std::string_view input, std::size_t least) {
  constexpr std::string_view separator = "\n~~~\n";
  std::vector<std::string_view> parts;
  for (auto end = input.find(separator); end != std::string_view::npos;
       end = input.find(separator)) {
    parts.push_back(input.substr(0, end));
    input.remove_prefix(end + separator.size());
  }
  parts.push_back(input);
  parts.resize(std::max(parts.size(), least));
  return parts;
}

std::vector<std::string_view> chunks_of(std::string_view bytes) {
  std::vector<std::string_view> chunks;
  while (!bytes.empty()) {
    const std::size_t size = 1 + (static_cast<unsigned char>(bytes.front()) + bytes.size()) % 16;
    chunks.push_back(bytes.substr(0, size));
    bytes.remove_prefix(chunks.back().size());
  }
  return chunks;
}

}  // namespace gpu_runner::fuzz
