// What becomes of the artifacts when `run` ends.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

// Keeps a run's artifacts from being evicted before its later jobs have had them.
class ArtifactsInUse {
 public:
  [[nodiscard]] static Result<ArtifactsInUse> of(const fs::path& stored);
  ArtifactsInUse(ArtifactsInUse&&) = default;
  ~ArtifactsInUse();

 private:
  ArtifactsInUse(fs::path stored, Fd lock) : stored_(std::move(stored)), lock_(std::move(lock)) {}

  fs::path stored_;
  Fd lock_;
};

// Copies those in `stored` to `wanted`, unless that is empty. Gives the absolute path of the folder
// to tell the user of, or an empty one if the run has made none.
[[nodiscard]] Result<fs::path> deliver_artifacts(const fs::path& stored, const fs::path& wanted);

}  // namespace gpu_runner
