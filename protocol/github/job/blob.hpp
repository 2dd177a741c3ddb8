// Writes one blob through signed URLs, in one piece or block by block.
#pragma once

#include "protocol/github/job/services.hpp"

namespace gpu_runner {

struct SignedBlobUrl {
  std::string url;
  bool is_azure = false;
};

[[nodiscard]] Task<GitHubResult<>> put_whole_blob(const GitHubCaller& caller,
                                                  const SignedBlobUrl& blob,
                                                  const std::string& content);

class BlobWriter {
 public:
  explicit BlobWriter(GitHubCaller caller) : caller_(std::move(caller)) {}

  // As LogUpload::append(). Each call may bring a newer URL for the same blob.
  Task<GitHubResult<BlockFate>> append(const SignedBlobUrl& blob, const LogBlock& block);

 private:
  [[nodiscard]] GitHubResult<BlockFate> judge(const GitHubError& error, const SignedBlobUrl& blob);

  GitHubCaller caller_;
  bool created_ = false;
  std::uint64_t size_ = 0;
  // An earlier try of this block may have arrived.
  bool in_doubt_ = false;
};

}  // namespace gpu_runner
