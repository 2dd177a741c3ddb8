// One pattern of hashFiles(), matched a path segment at a time as a walk descends.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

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

}  // namespace gpu_runner
