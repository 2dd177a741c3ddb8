#include "agent/container/api/ignore_file.hpp"

#include <fnmatch.h>

#include <filesystem>
#include <ranges>
#include <span>

#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using Parts = std::span<const std::string>;

bool matches_start(Parts pattern, Parts path) {
  if (pattern.empty()) return true;
  if (path.empty()) return false;
  if (pattern.front() == "**") {
    return matches_start(pattern.subspan(1), path) || matches_start(pattern, path.subspan(1));
  }
  return ::fnmatch(pattern.front().c_str(), path.front().c_str(), 0) == 0 &&
         matches_start(pattern.subspan(1), path.subspan(1));
}

}  // namespace

IgnoreFile::IgnoreFile(std::string_view text) {
  for (const auto& line : split(text, '\n')) {
    const std::string_view pattern = trim(line);
    if (line.starts_with('#')) continue;
    Rule rule{.excludes = !pattern.starts_with('!')};
    const std::filesystem::path path = trim(pattern.substr(rule.excludes ? 0 : 1));
    rule.parts = split(path.lexically_normal().string(), '/');
    std::erase(rule.parts, "");
    if (!rule.parts.empty()) rules_.push_back(std::move(rule));
  }
}

bool IgnoreFile::excludes(std::string_view path) const {
  const auto parts = split(path, '/');
  for (const auto& rule : std::views::reverse(rules_)) {
    if (matches_start(rule.parts, parts)) return rule.excludes;
  }
  return false;
}

}  // namespace gpu_runner::container
