// The key of the next fetch. Forgejo answers a key that it knows with the same task, so a daemon
// that asks with its predecessor's key gets the task that was on its way to that one.
#pragma once

#include <string>
#include <string_view>

#include "support/files.hpp"

namespace gpu_runner {

class RequestKey {
 public:
  // `owner` is as for PendingJob.
  RequestKey(const fs::path& state_folder, std::string_view owner);
  // For a registration that is given up.
  [[nodiscard]] static Result<> remove(const fs::path& state_folder, std::string_view owner);

  [[nodiscard]] const std::string& text() const { return text_; }
  // Once a fetch has been answered, and its task has a pending job.
  void renew();

 private:
  [[nodiscard]] Result<> store() const;

  fs::path file_;
  std::string text_;
  bool is_writable_ = true;
};

}  // namespace gpu_runner
