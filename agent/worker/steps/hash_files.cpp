#include "agent/worker/steps/hash_files.hpp"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>

#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// One pattern of hashFiles(), matched a path segment at a time as a walk descends.

// Knows *, ?, [...], ** and a leading !. A folder that matches takes in all that is below it.
class Glob {
 public:
  // A relative pattern starts at the absolute folder `base`.
  [[nodiscard]] static Result<Glob> parse(std::string_view pattern, const fs::path& base);

  // Entry N says whether the path so far can be matched by the first N segments.
  using State = std::vector<bool>;

  [[nodiscard]] State state_at(const fs::path& path) const;
  [[nodiscard]] State descend(const State& state, const std::string& name) const;

  [[nodiscard]] bool excludes() const { return excludes_; }
  // The pattern's start up to its first wildcard.
  [[nodiscard]] const fs::path& root() const { return root_; }

 private:
  void add_segment(const std::string& segment);
  void skip_empty_globstars(State& state) const;

  bool excludes_ = false;
  fs::path root_ = "/";
  bool has_wildcard_ = false;
  std::vector<std::string> segments_;
};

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

struct Search {
  std::vector<Glob> globs;
  bool follows_links = false;
};

Result<Search> parse_search(const fs::path& workspace, std::vector<std::string> arguments) {
  Search search;
  if (!arguments.empty() && arguments.front().starts_with("--")) {
    if (!equals_ignoring_case(arguments.front(), "--follow-symbolic-links")) {
      return fail("Invalid glob option {}, available option: '--follow-symbolic-links'.",
                  arguments.front());
    }
    search.follows_links = true;
    arguments.erase(arguments.begin());
  }
  for (const auto& line : split(join(arguments, "\n"), '\n')) {
    const std::string_view pattern = trim(line);
    if (pattern.empty() || pattern.starts_with('#')) continue;
    TRY_ASSIGN(Glob glob, Glob::parse(pattern, workspace));
    search.globs.push_back(std::move(glob));
  }
  return search;
}

// In the patterns' order, without those that lie in another or outside the workspace.
std::vector<fs::path> search_roots(const Search& search, const fs::path& workspace) {
  std::vector<fs::path> roots;
  for (const Glob& glob : search.globs) {
    // The slash has the workspace entered even if its own path is a link.
    const fs::path root = is_within(workspace, glob.root()) ? workspace / "" : glob.root();
    const auto holds_root = [&](const fs::path& other) { return is_within(root, other); };
    if (glob.excludes() || !holds_root(workspace) || std::ranges::any_of(roots, holds_root))
      continue;
    std::erase_if(roots, [&](const fs::path& other) { return is_within(other, root); });
    roots.push_back(root);
  }
  return roots;
}

class Walk {
 public:
  // `may_go_on` is asked before each entry and each block of a file.
  Walk(const Search& search, std::function<Result<>()> may_go_on)
      : search_(search), may_go_on_(std::move(may_go_on)) {}

  Result<> visit_root(const fs::path& root) {
    States states;
    for (const Glob& glob : search_.globs) {
      states.push_back(glob.state_at(root));
    }
    return visit(root.string(), states);
  }

  std::string finish() { return found_ ? to_hex(total_.finish()) : ""; }

 private:
  // One for each glob.
  using States = std::vector<Glob::State>;

  Result<> visit(const std::string& path, const States& states) {
    TRY(may_go_on_());
    if (!may_match(states)) return {};
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return {};
      return fail_errno("cannot examine {}", path);
    }
    if (S_ISREG(status.st_mode) && matches(states)) return add_file(path);
    std::error_code ignored;
    if (!S_ISDIR(status.st_mode) || (!search_.follows_links && fs::is_symlink(path, ignored))) {
      return {};
    }
    const auto [entered, is_new] = open_folders_.emplace(status.st_dev, status.st_ino);
    if (!is_new) return {};
    TRY(visit_entries(path, states));
    open_folders_.erase(entered);
    return {};
  }

  Result<> visit_entries(const std::string& folder, const States& states) {
    if (::access(folder.c_str(), R_OK) != 0) return fail_errno("cannot list {}", folder);
    States below(states.size());
    for (const auto& name : list_folder(folder)) {
      for (std::size_t i = 0; i < states.size(); ++i) {
        below[i] = search_.globs[i].descend(states[i], name);
      }
      TRY(visit(fmt::format("{}/{}", folder, name), below));
    }
    return {};
  }

  [[nodiscard]] bool may_match(const States& states) const {
    for (std::size_t i = 0; i < states.size(); ++i) {
      const bool alive = std::find(states[i].begin(), states[i].end(), true) != states[i].end();
      if (alive && !search_.globs[i].excludes()) return true;
    }
    return false;
  }

  // The last pattern that matches decides.
  [[nodiscard]] bool matches(const States& states) const {
    for (std::size_t i = states.size(); i-- > 0;) {
      if (states[i].back()) return !search_.globs[i].excludes();
    }
    return false;
  }

  Result<> add_file(const std::string& path) {
    TRY_ASSIGN(const Fd file, open_regular_file(path));
    Sha256 hash;
    while (const ssize_t count = ::read(file.get(), block_.data(), block_.size())) {
      if (count < 0 && errno != EINTR) return fail_errno("cannot read {}", path);
      if (count > 0) hash.update({block_.data(), static_cast<std::size_t>(count)});
      TRY(may_go_on_());
    }
    total_.update(hash.finish());
    found_ = true;
    return {};
  }

  const Search& search_;
  std::function<Result<>()> may_go_on_;
  // The folders that the walk is inside: a link to one of them is a loop.
  std::set<std::pair<dev_t, ino_t>> open_folders_;
  std::vector<char> block_ = std::vector<char>(256 * kib);
  Sha256 total_;
  bool found_ = false;
};

}  // namespace

Result<std::string> hash_files(const fs::path& workspace, const std::vector<std::string>& arguments,
                               const StopCheck& stop, std::chrono::seconds limit) {
  TRY_ASSIGN(const Search search, parse_search(workspace, arguments));
  const auto deadline = std::chrono::steady_clock::now() + limit;
  Walk walk(search, [&]() -> Result<> {
    if (stop && stop()) return fail("it was cancelled");
    if (std::chrono::steady_clock::now() < deadline) return {};
    return fail("it couldn't finish within {} seconds", limit.count());
  });
  for (const auto& root : search_roots(search, workspace)) {
    const auto walked = walk.visit_root(root);
    if (!walked) {
      return fail("hashFiles('{}') failed: {}", join(arguments, ", "), walked.error().message);
    }
  }
  return walk.finish();
}

ExtraFunction hash_files_function(fs::path workspace, StopCheck stop) {
  auto call = [workspace = std::move(workspace),
               stop = std::move(stop)](const Array& values) -> Result<Value> {
    std::vector<std::string> arguments(values.size());
    std::ranges::transform(values, arguments.begin(), to_text);
    TRY_ASSIGN(std::string digest, hash_files(workspace, arguments, stop));
    return digest;
  };
  return {"hashFiles", 1, 255, std::move(call)};
}

}  // namespace gpu_runner
