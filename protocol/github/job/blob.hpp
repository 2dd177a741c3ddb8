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
  // `held` is zero, or an earlier writer's resumable_size().
  BlobWriter(GitHubCaller caller, std::uint64_t held)
      : caller_(std::move(caller)), created_(held > 0), size_(held) {}

  // As LogUpload::append(). Each call may bring a newer URL for the same blob.
  Task<GitHubResult<BlockFate>> append(const SignedBlobUrl& blob, const LogBlock& block);
  // Only Azure checks where a block goes.
  [[nodiscard]] std::uint64_t resumable_size() const { return is_azure_ ? size_ : 0; }

 private:
  [[nodiscard]] GitHubResult<BlockFate> judge(const GitHubError& error, const SignedBlobUrl& blob);

  GitHubCaller caller_;
  bool created_;
  std::uint64_t size_;
  bool is_azure_ = false;
  // An earlier try of this block may have arrived.
  bool in_doubt_ = false;
};

}  // namespace gpu_runner
