#include "protocol/github/job/blob.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The signature in the URL is the only credential that the blob's host may see.
HttpRequest put_request(const SignedBlobUrl& blob, const char* type, const std::string& content) {
  HttpRequest request{.method = "PUT",
                      .url = blob.url,
                      .headers = {{"Content-Type", "text/plain"}},
                      .body = content,
                      .timeout = upload_timeout,
                      .repeatable = true};
  if (blob.is_azure) request.headers.emplace_back("x-ms-blob-type", type);
  return request;
}

HttpRequest append_request(const SignedBlobUrl& blob, const LogBlock& block, std::uint64_t size) {
  HttpRequest request{
      .method = "PUT",
      .url = fmt::format("{}{}comp=appendblock{}", blob.url, contains(blob.url, "?") ? '&' : '?',
                         block.is_last ? "&seal=true" : ""),
      .body = block.text,
      .timeout = upload_timeout};
  if (blob.is_azure) {
    request.headers = {{"x-ms-blob-sealed", block.is_last ? "True" : "False"},
                       {"x-ms-blob-condition-appendpos", std::to_string(size)}};
  }
  return request;
}

}  // namespace

Task<GitHubResult<>> put_whole_blob(const GitHubCaller& caller, const SignedBlobUrl& blob,
                                    const std::string& content) {
  CO_TRY(co_await call_once(caller, put_request(blob, "BlockBlob", content)));
  co_return GitHubResult<>();
}

Task<GitHubResult<BlockFate>> BlobWriter::append(const SignedBlobUrl& blob, const LogBlock& block) {
  is_azure_ = blob.is_azure;
  if (!created_ && block.is_last) {
    CO_TRY(co_await put_whole_blob(caller_, blob, block.text));
    co_return BlockFate::stored;
  }
  if (!created_) {
    const std::string nothing;
    CO_TRY(co_await call_once(caller_, put_request(blob, "AppendBlob", nothing)));
    created_ = true;
  }
  const auto reply = co_await call_once(caller_, append_request(blob, block, size_));
  GitHubResult<BlockFate> fate = BlockFate::stored;
  if (!reply) fate = judge(reply.error(), blob);
  if (fate) {
    size_ += block.text.size();
    in_doubt_ = false;
  }
  co_return fate;
}

// Azure refuses an append that names an old position (412) or finds the blob sealed (409). Nobody
// else writes the blob, so after a try without an answer either means that the try arrived.
GitHubResult<BlockFate> BlobWriter::judge(const GitHubError& error, const SignedBlobUrl& blob) {
  if (error.status == 412 || error.status == 409) {
    return in_doubt_ ? BlockFate::stored : BlockFate::start_over;
  }
  if (error.maybe_done && !blob.is_azure) return BlockFate::start_over;
  in_doubt_ = in_doubt_ || error.maybe_done;
  return tl::unexpected(error);
}

}  // namespace gpu_runner
