#include "daemon/state/state_folder.hpp"

#include <unistd.h>

#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int state_version = 1;

Result<> check_version(const fs::path& file) {
  TRY_ASSIGN(const std::string text, read_file(file, kib));
  if (parse_integer(trim(text))) return refuse_newer_state_folder(file.parent_path());
  return fail("{} is damaged; it should hold a format number", file.string());
}

Result<> create(const fs::path& folder, const fs::path& version_file) {
  TRY(make_folders(folder.parent_path()));
  TRY(make_folders(folder, 0700));
  return replace_file(version_file, fmt::format("{}\n", state_version));
}

}  // namespace

Result<> store_document(const fs::path& file, int format, Object document) {
  document.set("format", format);
  return replace_unsynced(file, file.string() + ".new", to_json(std::move(document)));
}

Result<Value> load_document(const fs::path& file, int newest) {
  TRY_ASSIGN(const std::string text, read_file(file, 256 * mib));
  // The parser's message could quote a secret.
  Value document = parse_json(text).value_or(Value());
  const auto format = document["format"].integer();
  if (format < 1) return fail("{} is damaged", file.string());
  if (format > newest) {
    return bad_input("{} was written by a newer gpu-runner; install that one again", file.string());
  }
  return document;
}

Result<> refuse_if_newer(const fs::path& file, int newest) {
  const auto stored = load_document(file, newest);
  if (stored || stored.error().kind != ErrorKind::bad_input) return {};
  return fail("{}", stored.error().message);
}

Result<> open_state_folder(const fs::path& folder) {
  const fs::path version_file = folder / "format";
  if (::access(version_file.c_str(), R_OK) == 0) return check_version(version_file);
  const auto created = create(folder, version_file);
  if (created) return {};
  return fail("{}; run as the owner of the state folder, or choose another with --state-dir",
              created.error().message);
}

Result<> refuse_newer_state_folder(const fs::path& folder) {
  const std::string text = read_file(folder / "format", kib).value_or("");
  const auto version = parse_integer(trim(text)).value_or(state_version);
  if (version <= state_version) return {};
  return fail(
      "the state in {} has format {}, and this gpu-runner reads up to {}; use a newer gpu-runner "
      "or another --state-dir",
      folder.string(), version, state_version);
}

Result<std::optional<Fd>> try_lock_as_daemon(const fs::path& folder) {
  return try_lock_file(folder / "daemon.lock");
}

}  // namespace gpu_runner
