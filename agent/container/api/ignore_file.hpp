// The rules of a .dockerignore.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpu_runner::container {

class IgnoreFile {
 public:
  explicit IgnoreFile(std::string_view text);

  // `path` starts at the context. The last rule that matches it or a folder above it decides.
  [[nodiscard]] bool excludes(std::string_view path) const;

 private:
  struct Rule {
    std::vector<std::string> parts;
    bool excludes = true;
  };

  std::vector<Rule> rules_;
};

}  // namespace gpu_runner::container
