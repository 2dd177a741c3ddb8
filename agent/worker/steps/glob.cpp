#include "agent/worker/steps/glob.hpp"

#include <fnmatch.h>

#include <optional>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::string_view globstar = "**";

std::string escaped(std::string_view name) {
  std::string pattern;
  for (const char c : name) {
    if (contains("*?[\\", {&c, 1})) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

// The one name that the segment matches, if it has no wildcard.
std::optional<std::string> literal_name(std::string_view segment) {
  std::string name;
  for (std::size_t at = 0; at < segment.size(); ++at) {
    if (contains("*?[", segment.substr(at, 1))) return std::nullopt;
    if (segment[at] == '\\' && at + 1 < segment.size()) ++at;
    name += segment[at];
  }
  return name;
}

}  // namespace

Result<Glob> Glob::parse(std::string_view pattern, const fs::path& base) {
  Glob glob;
  while (pattern.starts_with('!')) {
    glob.excludes_ = !glob.excludes_;
    pattern = trim(pattern.substr(1));
  }
  if (pattern.empty()) return fail("Invalid pattern '!'. A pattern must follow it.");
  for (const auto& name : pattern.starts_with('/') ? fs::path() : base.relative_path()) {
    glob.add_segment(escaped(name.string()));
  }
  const std::vector<std::string> segments = split(pattern, '/');
  for (const auto& segment : segments) {
    if (segment == "." && &segment == segments.data()) continue;
    const auto name = literal_name(segment);
    if (name == "." || name == "..") {
      return fail("Invalid pattern '{}'. Relative pathing '.' and '..' is not allowed.", pattern);
    }
    glob.add_segment(segment);
  }
  // With a slash at its end the pattern names only folders, so a file must be further down.
  if (pattern.ends_with('/')) glob.add_segment("*");
  glob.add_segment(std::string(globstar));
  return glob;
}

void Glob::add_segment(const std::string& segment) {
  if (segment.empty()) return;
  const auto name = literal_name(segment);
  has_wildcard_ = has_wildcard_ || !name;
  if (!has_wildcard_) root_ /= *name;
  segments_.push_back(segment);
}

Glob::State Glob::state_at(const fs::path& path) const {
  State state(segments_.size() + 1);
  state[0] = true;
  skip_empty_globstars(state);
  for (const auto& name : path.relative_path()) {
    if (!name.empty()) state = descend(state, name.string());
  }
  return state;
}

Glob::State Glob::descend(const State& state, const std::string& name) const {
  State next(state.size());
  for (std::size_t at = 0; at < segments_.size(); ++at) {
    if (!state[at]) continue;
    if (segments_[at] == globstar) {
      next[at] = true;
    } else if (::fnmatch(segments_[at].c_str(), name.c_str(), 0) == 0) {
      next[at + 1] = true;
    }
  }
  skip_empty_globstars(next);
  return next;
}

void Glob::skip_empty_globstars(State& state) const {
  for (std::size_t at = 0; at < segments_.size(); ++at) {
    if (state[at] && segments_[at] == globstar) state[at + 1] = true;
  }
}

}  // namespace gpu_runner
