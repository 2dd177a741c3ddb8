#include "daemon/forge/gitea/request_key.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/state/stored_document.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/host.hpp"

namespace gpu_runner {
namespace {

constexpr int key_format = 1;

fs::path file_of(const fs::path& state_folder, std::string_view owner) {
  return state_folder / "request-keys" / sha256_hex(owner).substr(0, 24);
}

}  // namespace

RequestKey::RequestKey(const fs::path& state_folder, std::string_view owner)
    : file_(file_of(state_folder, owner)) {
  const auto stored = load_document(file_, key_format);
  is_writable_ = stored || stored.error().kind != ErrorKind::bad_input;
  // A loss of power may have left the key of a task that has run.
  if (stored && (*stored)["boot"].string() == boot_id()) text_ = (*stored)["key"].string();
  if (!text_.empty()) return;
  if (is_writable_) ::unlink(file_.c_str());
  renew();
}

Result<> RequestKey::remove(const fs::path& state_folder, std::string_view owner) {
  return remove_tree(file_of(state_folder, owner));
}

// Fetching goes on if the key cannot be stored, but a used one must not stay.
void RequestKey::renew() {
  text_ = random_uuid();
  if (is_writable_ && !store()) ::unlink(file_.c_str());
}

// This happens at every poll, and the length never changes, so the file is overwritten in place.
// That costs the disk next to nothing, and works when it is full.
Result<> RequestKey::store() const {
  TRY(make_folders(file_.parent_path(), 0700));
  TRY_ASSIGN(const Fd file, open_file(file_, O_WRONLY | O_CREAT, 0600));
  const Object document{{"format", key_format}, {"boot", boot_id()}, {"key", text_}};
  return write_all(file.get(), to_json(document));
}

}  // namespace gpu_runner
