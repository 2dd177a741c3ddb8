#include "agent/services/cache/web/blobs.hpp"

#include "agent/services/cache/web/xml.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::actions_cache {
namespace {

Result<> put_block(Call& call, Upload& upload) {
  constexpr std::size_t longest_id = 128;
  // Base64 has no space, but a client may have left a plus unescaped.
  const std::string id = replace_all(call.query("blockid"), " ", "+");
  if (id.empty() || id.size() > longest_id || !call.body_length()) {
    return bad_input("a block needs a blockid of up to {} bytes and a Content-Length", longest_id);
  }
  return upload.put_block(id, *call.body_length(), call.pieces());
}

Result<> put_block_list(Call& call, Upload& upload) {
  TRY_ASSIGN(const std::string list, call.text());
  const std::string uniform =
      replace_all(replace_all(list, "Uncommitted>", "Latest>"), "Committed>", "Latest>");
  return upload.join_blocks(xml_texts(uniform, "Latest"));
}

Result<> put(Call& call, Upload& upload) {
  const std::string part = call.query("comp");
  if (part == "block") return put_block(call, upload);
  if (part == "blocklist") return put_block_list(call, upload);
  if (part.empty()) return upload.put(0, call.body_length(), call.pieces());
  return bad_input("comp must be block or blocklist");
}

}  // namespace

std::string Blobs::url_for(Content download) {
  return add({.download = std::move(download)});
}

std::string Blobs::url_for(const std::shared_ptr<Upload>& upload) {
  return add({.upload = upload});
}

// The clients hide a parameter of the name "sig" in their logs.
std::string Blobs::add(Blob blob) {
  const std::string name = random_hex(8);
  blob.signature = random_hex(24);
  std::string url = fmt::format("{}{}{}?sig={}", address_, route, name, blob.signature);
  blobs_.put(name, std::move(blob));
  return url;
}

Answer Blobs::answer(Call& call) {
  const auto blob = blobs_.find(call.path());
  if (!blob || !is_same_secret(call.query("sig"), blob->signature)) {
    return refusal(401, "this URL is not one of this job's, or has expired");
  }
  if (blob->download && (call.method() == "GET" || call.method() == "HEAD")) {
    return Reply{.content = blob->download};
  }
  const auto upload = blob->upload.lock();
  if (!upload || call.method() != "PUT") return refusal(403, "this URL does not allow that");
  TRY(put(call, *upload));
  return Reply{201};
}

}  // namespace gpu_runner::actions_cache
