// The Twirp protocol of upload-artifact and download-artifact 4 and later.
#pragma once

#include "agent/services/cache/artifacts/folder.hpp"
#include "agent/services/cache/web/blobs.hpp"

namespace gpu_runner::actions_cache {

class ArtifactsV4 {
 public:
  ArtifactsV4(ArtifactFolder folder, Blobs& blobs) : folder_(std::move(folder)), blobs_(blobs) {}

  [[nodiscard]] Answer answer(Call& call);

 private:
  struct Pending {
    Artifact artifact;
    std::shared_ptr<Upload> upload;
  };

  [[nodiscard]] Answer create(const Value& request);
  [[nodiscard]] Answer finalize(const Value& request);
  [[nodiscard]] Answer list(const Value& request) const;
  [[nodiscard]] Answer sign(const Artifact& artifact);

  ArtifactFolder folder_;
  Blobs& blobs_;
  Recent<Pending> pending_;
};

}  // namespace gpu_runner::actions_cache
