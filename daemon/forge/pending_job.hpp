// What a source keeps of a job from the moment that it takes it until the forge knows its end, so
// that the next daemon can go on with it. It holds the job's secrets, and only the daemon's user
// can enter its folder, STATE/dockets/OWNER/ID.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner {

class PendingJob {
 public:
  // `owner` is any text that names the registration for good.
  [[nodiscard]] static Result<PendingJob> create(const fs::path& state_folder,
                                                 std::string_view owner, Value content);
  // Oldest first. One that is damaged or of a newer format is logged, and left as it is.
  [[nodiscard]] static std::vector<PendingJob> list(const fs::path& state_folder,
                                                    std::string_view owner);
  // For a registration that is given up.
  [[nodiscard]] static Result<> remove_all(const fs::path& state_folder, std::string_view owner);

  [[nodiscard]] const Value& content() const { return content_; }
  // Nothing may be started for such a one: a loss of power may have taken its receipts.
  [[nodiscard]] bool is_from_earlier_boot() const { return is_from_earlier_boot_; }

  // For Job::receipt. `name` is any text that tells its jobs on the node apart.
  [[nodiscard]] std::string receipt(std::string_view name = {}) const;
  // Those that the node has written.
  [[nodiscard]] std::vector<fs::path> receipts() const;
  // For further files of the source's.
  [[nodiscard]] const fs::path& folder() const { return folder_; }

  // How far the report has come. Null if none was saved.
  [[nodiscard]] Result<Value> load_progress() const;
  [[nodiscard]] Result<> save_progress(Value progress) const;

  [[nodiscard]] Result<> remove() const;

 private:
  PendingJob(fs::path folder, Value content, bool is_from_earlier_boot);

  fs::path folder_;
  Value content_;
  bool is_from_earlier_boot_;
};

}  // namespace gpu_runner
