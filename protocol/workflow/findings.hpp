// Collects the mistakes that are found while one file is read.
#pragma once

#include <cstddef>
#include <string_view>

#include "protocol/job/template.hpp"
#include "protocol/workflow/errors.hpp"

namespace gpu_runner {

class Findings {
 public:
  // Past this many, one last error says that there are more.
  static constexpr std::size_t limit = 100;

  // A repeat, as from each alias of a faulty anchor, is dropped.
  void add(Position position, std::string_view message);

  [[nodiscard]] bool empty() const { return errors_.empty(); }
  [[nodiscard]] bool full() const { return overflowed_; }

  // In file order, each with the file's name and its excerpt of `text`.
  [[nodiscard]] WorkflowErrors located(std::string_view file, std::string_view text) const;

 private:
  WorkflowErrors errors_;
  bool overflowed_ = false;
};

}  // namespace gpu_runner
