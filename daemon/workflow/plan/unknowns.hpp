// Tells which parts of a workflow depend on values that only a run would have.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/job/template.hpp"

namespace gpu_runner {

class Unknowns {
 public:
  // Such as {"inputs", "os"}. All that lies below it is unknown too.
  void add(ContextPath path) { paths_.push_back(std::move(path)); }

  // The first unknown value that the template reads, such as "needs.build.outputs.label".
  [[nodiscard]] std::optional<std::string> read_by(const Template& source,
                                                   const Scope& scope) const;

 private:
  std::vector<ContextPath> paths_;
};

// The first input, variable or part of the event that the template reads and that is empty. It is
// the likely cause when the template gives no usable value.
[[nodiscard]] std::optional<std::string> empty_value_read_by(const Template& source,
                                                             const Scope& scope);

}  // namespace gpu_runner
