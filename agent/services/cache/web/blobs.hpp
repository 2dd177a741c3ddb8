// URLs that carry their own proof of access, with as much of Azure's blob API as the clients use.
#pragma once

#include <memory>
#include <string>

#include "agent/services/cache/web/call.hpp"
#include "agent/services/cache/web/recent.hpp"

namespace gpu_runner::actions_cache {

class Blobs {
 public:
  // The Azure SDK wants an account, a container and a blob in the path.
  static constexpr std::string_view route = "/runner/blobs/";

  explicit Blobs(std::string address) : address_(std::move(address)) {}

  [[nodiscard]] std::string url_for(Content download);
  // Works for as long as someone else keeps the upload.
  [[nodiscard]] std::string url_for(const std::shared_ptr<Upload>& upload);

  [[nodiscard]] Answer answer(Call& call);

 private:
  struct Blob {
    std::string signature;
    std::optional<Content> download;
    std::weak_ptr<Upload> upload;
  };

  [[nodiscard]] std::string add(Blob blob);

  std::string address_;
  Recent<Blob> blobs_;
};

}  // namespace gpu_runner::actions_cache
