// Problem matchers: patterns, added by a job, that turn lines of its output into annotations.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/log/annotations.hpp"

namespace gpu_runner {

struct Matcher;

// The matchers of a job, newest first. All scanners of a set are for one thread at a time.
class MatcherSet {
 public:
  // A matcher replaces the one with the same owner. An invalid file changes nothing.
  [[nodiscard]] Result<> add_file(const fs::path& file);
  [[nodiscard]] Result<> add_json(std::string_view text);
  // Removes the owners that the file names.
  [[nodiscard]] Result<> remove_file(const fs::path& file);
  void remove_owner(std::string_view owner);

  [[nodiscard]] const std::vector<std::shared_ptr<const Matcher>>& all() const { return matchers_; }

 private:
  std::vector<std::shared_ptr<const Matcher>> matchers_;
};

// An annotation keeps its file only if that lies in a clone of the workflow's repository.
struct MatcherRepository {
  std::string server_url;
  // "owner/name".
  std::string name;
  // Another URL that its clones may have, such as a local path.
  std::string other_url;
};

constexpr std::chrono::milliseconds default_matcher_timeout{1000};

// Reads "HH:MM:SS" with an optional fraction. Nothing if `text` is no such time, or zero.
[[nodiscard]] std::optional<std::chrono::milliseconds> parse_matcher_timeout(std::string_view text);

// Follows one step's output, and sees changes to the set at once.
class MatcherScanner {
 public:
  MatcherScanner(const MatcherSet& set, StepPaths paths, MatcherRepository repository,
                 std::chrono::milliseconds timeout = default_matcher_timeout);
  MatcherScanner(MatcherScanner&& other) noexcept;
  ~MatcherScanner();

  struct Findings {
    // Not masked. The line belongs in the log behind the annotation's log_tag().
    std::optional<Annotation> annotation;
    // One for each matcher that timed out three times on the line, and is off for the rest of the
    // step.
    std::vector<std::string> warnings;
  };

  [[nodiscard]] Findings scan(std::string_view line);

 private:
  struct Progress;

  void follow_set();

  const MatcherSet& set_;
  StepPaths paths_;
  MatcherRepository repository_;
  std::chrono::milliseconds timeout_;
  std::vector<Progress> progress_;
};

}  // namespace gpu_runner
