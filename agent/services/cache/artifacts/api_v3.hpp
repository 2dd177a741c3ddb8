// The REST protocol of upload-artifact and download-artifact 3, in which files travel one by one.
#pragma once

#include <mutex>

#include "agent/services/cache/artifacts/folder.hpp"
#include "agent/services/cache/web/call.hpp"
#include "agent/services/cache/web/recent.hpp"

namespace gpu_runner::actions_cache {

class ArtifactsV3 {
 public:
  ArtifactsV3(ArtifactFolder folder, const std::string& address)
      : folder_(std::move(folder)), url_(address + "/_apis/pipelines/") {}

  [[nodiscard]] Answer answer(Call& call);

 private:
  [[nodiscard]] Answer create(Call& call) const;
  [[nodiscard]] Answer finalize(const Call& call) const;
  [[nodiscard]] Answer list() const;
  [[nodiscard]] Answer put_file(Call& call);
  [[nodiscard]] Answer list_files(const Call& call) const;
  [[nodiscard]] Answer get_file(const Call& call) const;

  // For a path that starts with the name of an artifact of this protocol.
  [[nodiscard]] Result<fs::path> locate(const std::string& item) const;
  [[nodiscard]] Result<std::shared_ptr<Upload>> upload_of(const std::string& item);

  ArtifactFolder folder_;
  std::string url_;
  std::mutex beginning_;
  Recent<std::shared_ptr<Upload>> pending_;
};

}  // namespace gpu_runner::actions_cache
