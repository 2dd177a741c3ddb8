// Work of root's that is done in a child process, which may give up root.
#pragma once

#include <sys/types.h>

#include <functional>

#include "protocol/value/value.hpp"
#include "support/fd.hpp"

namespace gpu_runner {

using Work = std::function<Result<Value>()>;

class ChildWork {
 public:
  [[nodiscard]] static Result<ChildWork> start(const Work& work);

  // Gives what the work gave. Fails as soon as the other end of `answer` is closed; the caller then
  // ends the child.
  [[nodiscard]] Result<Value> finish(const Fd& answer) const;

 private:
  ChildWork(pid_t child, Fd report) : child_(child), report_(std::move(report)) {}

  pid_t child_;
  Fd report_;
};

// Starts and finishes it.
[[nodiscard]] Result<Value> run_in_child(const Work& work, const Fd& answer);

// A file without a name, through which processes pass a text of any size.
[[nodiscard]] Result<Fd> make_memory_file();
[[nodiscard]] Result<std::string> read_from_start(int file);

}  // namespace gpu_runner
