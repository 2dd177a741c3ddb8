#include "agent/worker/steps/hash_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "agent/worker/steps/glob.hpp"
#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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
