#include "daemon/state/stored_document.hpp"

#include "protocol/value/json.hpp"

namespace gpu_runner {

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

}  // namespace gpu_runner
